"""Walks over the graph that autograd records."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import get_gradient_edge
from torch.utils.checkpoint import CheckpointFunction

# Autograd's node classes are made at run time and share no typed base.
Node = Any


def inputs_first(last: Node) -> Iterator[Node]:
    """Every node that ``last`` depends on, each after its inputs, and ``last`` itself."""
    seen, stack = {last}, [(last, iter(last.next_functions))]
    while stack:
        node, inputs = stack[-1]
        fresh = next((n for n, _ in inputs if n is not None and n not in seen), None)
        if fresh is None:
            stack.pop()
            yield node
        else:
            seen.add(fresh)
            stack.append((fresh, iter(fresh.next_functions)))


def nodes_between(sources: Sequence[Tensor], result: Tensor) -> list[Node]:
    """The nodes on the paths from ``sources`` to ``result``, inputs first."""
    if result.grad_fn is None:
        return []
    with torch.enable_grad():
        starts = {get_gradient_edge(source).node for source in sources}
    between: dict[Node, None] = {}
    for node in inputs_first(result.grad_fn):
        if node in starts or any(source in between for source, _ in node.next_functions):
            between[node] = None
    return list(between)


def function_of(node: Node) -> type | None:
    """The ``torch.autograd.Function`` that recorded this node, unless it is built into torch."""
    return node._forward_cls if isinstance(node, BackwardCFunction) else None  # type: ignore[attr-defined]


def full_name(node: Node) -> str:
    """A name that a user's ``Function`` cannot share with a library's."""
    function = function_of(node)
    return node.name() if function is None else f"{function.__module__}.{function.__qualname__}"


def check_reachable(result: Tensor) -> None:
    """Refuse layers that get their gradient from a backward pass of their own."""
    nodes = () if result.grad_fn is None else inputs_first(result.grad_fn)
    if any(function_of(node) is CheckpointFunction for node in nodes):
        raise ValueError(
            "A reentrant checkpoint hides its layers from autograd.grad, so they would get no "
            "curvature. Pass use_reentrant=False to checkpoint."
        )


def result_shapes(node: Node) -> list[tuple[int, ...]]:
    """The shapes of what this node's operation returned. Call ``note_shapes`` first."""
    if hasattr(node, "_input_metadata"):
        return [tuple(result.shape) for result in node._input_metadata]
    return [tuple(node.variable.shape)] if hasattr(node, "variable") else node.metadata["shapes"]


def note_shapes(sources: Sequence[Tensor], result: Tensor) -> None:
    """torch 2.2 does not tell a node's shapes, so there one backward pass reads them off."""
    if result.grad_fn is None or hasattr(result.grad_fn, "_input_metadata"):
        return

    def note(metadata: dict[str, Any], gradients: Sequence[Tensor | None]) -> None:
        metadata["shapes"] = [() if g is None else tuple(g.shape) for g in gradients]

    inner = [node for node in nodes_between(sources, result) if not hasattr(node, "variable")]
    hooks = [node.register_prehook(partial(note, node.metadata)) for node in inner]
    try:
        seed = torch.zeros_like(result)
        torch.autograd.grad(result, sources, seed, retain_graph=True, allow_unused=True)
    finally:
        for hook in hooks:
            hook.remove()
