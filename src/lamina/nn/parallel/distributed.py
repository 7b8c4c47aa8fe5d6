"""`DistributedDataParallel`: one model, trained by several processes that each see a part of the batch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lamina.autodiff.tape.engine import after_backward
from lamina.core.dispatch import state
from lamina.core.tensor import Tensor
from lamina.distributed.gradients import average_gradients, copy_from_first, in_buckets
from lamina.distributed.groups import ProcessGroup, group_for
from lamina.distributed.objects import gathered
from lamina.nn.module import Module
from lamina.nn.parallel.data_parallel import moved
from lamina.transforms.pytree import tensors_in

__all__ = ["DistributedDataParallel"]


class DistributedDataParallel(Module):
    """Starts every rank's `module` from the first one's weights, and ends each `backward()` by averaging the gradients.

    They travel in buckets of `bucket_cap_mb`. With `broadcast_buffers`, each forward pass in grad mode starts from the
    first rank's buffers. Inputs are moved to the first of any `device_ids`. Parameters that a rank did not use are
    always allowed for, so `find_unused_parameters` and the other options change nothing.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__()
        self.module, self.device_ids, self.output_device, self.dim = module, device_ids, output_device, dim
        self.process_group, self.broadcast_buffers = group_for(process_group), broadcast_buffers
        self.bucket_bytes_cap = (25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20
        self.require_backward_grad_sync = True
        if not (trained := [x for x in module.parameters() if x.requires_grad]):
            raise RuntimeError("DistributedDataParallel: the module has no parameter that requires a gradient")
        self._buckets = list(in_buckets(trained, self.bucket_bytes_cap))
        self._check_alike()
        if init_sync:
            self._copy_from_first([*module.parameters(), *(module.buffers() if broadcast_buffers else ())])

    def _check_alike(self) -> None:
        own = {f"{name} {x.dtype.name}{list(x.shape)}" for name, x in self.module.named_parameters() if x.requires_grad}
        first, *others = gathered("DistributedDataParallel", own, self.process_group)
        for rank, theirs in enumerate(others, 1):
            if theirs != first:
                raise RuntimeError(
                    f"DistributedDataParallel: the models of ranks 0 and {rank} differ in {sorted(first ^ theirs)[:4]}"
                )

    def _copy_from_first(self, tensors: list[Tensor]) -> None:
        for bucket in in_buckets(tensors, self.bucket_bytes_cap) if self.process_group.size() > 1 else ():
            copy_from_first(bucket, self.process_group)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """The gradients of forward passes in this block add up on each rank, until one outside it shares them all."""
        previous, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = previous

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.device_ids:
            inputs, kwargs = moved((inputs, kwargs), self.device_ids[0])
        if not (state.grad_enabled and self.require_backward_grad_sync):
            return self.module(*inputs, **kwargs)
        if self.broadcast_buffers:
            self._copy_from_first(list(self.module.buffers()))
        output = self.module(*inputs, **kwargs)
        if not (tracked := [x for x in tensors_in(output) if x.requires_grad]):
            raise RuntimeError(
                "DistributedDataParallel: found no tensor that requires a gradient in the output, a "
                f"{type(output).__name__}; return tensors in tuples, lists, dicts or dataclasses, or use no_grad"
            )
        for x in tracked:
            x.register_hook(lambda _: after_backward(self.average_gradients))
        return output

    def average_gradients(self) -> None:
        average_gradients(self._buckets, self.process_group)
