"""The passes, in order."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from lamina.compiler.passes import layouts
from lamina.compiler.passes.attention import recognize_attention
from lamina.compiler.passes.batch_norm import fold_batch_norm
from lamina.compiler.passes.convolutions import choose_convolutions
from lamina.compiler.passes.fusion import fuse
from lamina.compiler.passes.gradients import join_gradients
from lamina.compiler.passes.separable import fuse_separable
from lamina.compiler.passes.siblings import join_siblings
from lamina.compiler.passes.simplify import simplify
from lamina.compiler.passes.slices import fuse_slices
from lamina.compiler.passes.unread_rows import skip_unread_rows
from lamina.compiler.passes.weights import fold_constants, pack_weights
from lamina.compiler.passes.writes import write_back
from lamina.compiler.rewriting import Context
from lamina.core.graphs.graph import Graph

# Told each pass's name and the graph after it.
Log: TypeAlias = Callable[[str, Graph], None]


def fused(graph: Graph, context: Context) -> Graph:
    return (
        graph
        if "fuse" in context.options.disabled
        else fuse(graph, context.device.backend.fusion_limit, keeps_order=True)
    )


def optimize(graph: Graph, context: Context, written: list[int], log: Log | None = None) -> tuple[Graph, list[Graph]]:
    """The graph to run, whose last inputs are the results of the other graphs, which depend on weights alone."""
    constants: list[Graph] = []
    disabled = context.options.disabled

    def fold(graph: Graph, _: Context) -> Graph:
        graph, constants[:] = fold_constants(graph)
        return graph

    def fuse_all(graph: Graph, context: Context) -> Graph:
        graph = fused(graph, context)
        return graph if "choose_layouts" in disabled else layouts.enclose(graph)

    passes: dict[str, Callable[[Graph, Context], Graph]] = {
        "simplify": simplify,
        "recognize_attention": recognize_attention,
        "skip_unread_rows": skip_unread_rows,
        "join_gradients": join_gradients,
        "join_siblings": join_siblings,
        "fuse_slices": fuse_slices,
        "fold_batch_norm": fold_batch_norm,
        "choose_convolutions": lambda graph, context: choose_convolutions(graph, context, optimize),
        "pack_weights": pack_weights,
        "fold_constants": fold,
        "choose_layouts": layouts.choose_layouts,
        "fuse": fuse_all,
        "fuse_separable": fuse_separable,
        "fuse_epilogues": lambda graph, _: layouts.fuse_epilogues(graph),
    }
    for name, run in passes.items():
        if name not in disabled:
            graph = run(graph, context)
            if log:
                log(name, graph)
    graph = write_back(graph, written, in_place="write_in_place" not in disabled)
    if log:
        log("write_in_place", graph)
    return graph, constants
