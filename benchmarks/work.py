"""The arithmetic and the bytes of a workload, counted from the calls that Lamina plans for it."""

import math

from lamina.core import primitives as p
from lamina.transforms.profiling.profiler import Profile


def _attention(query, key, is_causal):
    """The multiply-adds in the scores. A causal query sees no key after its own."""
    (*_, queries, _), keys = query.shape, key.shape[2]
    hidden = min(queries, keys) * (2 * keys - min(queries, keys) - 1) / 2 if is_causal else 0
    return query.numel * (keys - hidden / queries)


def multiply_adds(call):
    """Those of products, convolutions and attention. Other ops count for nothing."""
    inputs, result, params = [x.spec for x in call.inputs], call.outputs[0].spec, call.params
    match call.primitive:
        case p.contract:
            labels = [*params["labels"][0], *params["labels"][1]]
            return math.prod(dict(zip(labels, [*inputs[0].shape, *inputs[1].shape])).values())
        case p.convolution:
            return result.numel * math.prod(inputs[1].shape[1:])
        case p.convolution_to_image:
            return inputs[0].numel * math.prod(inputs[1].shape[1:])
        case p.convolution_to_filters:
            return inputs[1].numel * math.prod(result.shape[1:])
        case p.attention if (
            len(inputs) < 7 or not inputs[6].shape
        ):  # how much of a cache is read shows only at run time
            return 2 * _attention(*inputs[:2], params["is_causal"])
        case p.attention_backward:
            return 5 * _attention(*inputs[3:5], params["is_causal"])
        case p.quantized_matmul:
            return result.numel * inputs[0].shape[1]
    return 0


def _bytes_of(place):
    spec = place.spec
    return spec.dtype.itemsize * math.prod([size for size, stride in zip(spec.shape, spec.strides) if stride])


class Work(Profile):
    """A `with` block that counts what runs in it.

    `operations` are in units of float32's, of which a float64's takes two. `bytes` are those of each op's, or compiled
    program's, operands and results. `weight_bytes` are those of packed weights that were multiplied.
    """

    def __init__(self):
        super().__init__(max_events=0)
        self.operations = self.bytes = self.weight_bytes = 0

    def execute(self, plan, operands):
        self._add_work(plan.schedule)
        return super().execute(plan, operands)

    def launcher(self, schedule):
        self._add_work(schedule)
        return super().launcher(schedule)

    def _add_work(self, schedule):
        outer = set(schedule.arguments)
        read = {x for call in schedule.calls for x in call.inputs if x.buffer in outer}
        written = {x for call in schedule.calls for x in call.outputs if x.buffer in outer}
        self.bytes += sum(map(_bytes_of, [*read, *written]))
        for call in schedule.calls:
            dtype = call.outputs[0].spec.dtype
            self.operations += 2 * multiply_adds(call) * max(dtype.itemsize // 4, 1) * (1 + dtype.is_complex)
            if call.primitive is p.quantized_matmul:
                format, times = call.params["format"], call.inputs[0].spec.shape[0] if call.inputs[2:] else 1
                self.weight_bytes += times * call.params["features"] * call.inputs[1].spec.shape[1] * format.nbytes
