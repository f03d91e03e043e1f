"""Walks over the graph that autograd records."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

# Autograd's node classes are made at run time and share no typed base.
Node = Any


def _inputs_first(last: Node) -> Iterator[Node]:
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
    for node in _inputs_first(result.grad_fn):
        if node in starts or any(source in between for source, _ in node.next_functions):
            between[node] = None
    return list(between)


def function_of(node: Node) -> type | None:
    """The ``torch.autograd.Function`` that recorded this node, unless it is built into torch."""
    return getattr(node, "_forward_cls", None)
