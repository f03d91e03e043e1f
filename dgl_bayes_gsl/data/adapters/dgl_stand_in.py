"""A DGL graph whose messages and degrees count each edge by its weight, within a ``Weighing``.

It computes in plain torch where it must, so it also runs under ``torch.func``, which DGL's kernels
do not.
"""

from collections.abc import Callable
from typing import Any

import dgl
import torch
from dgl.heterograph import DGLBlock
from dgl.udf import NodeBatch
from torch import Tensor

from dgl_bayes_gsl.weighing.counted import Counted, by_row
from dgl_bayes_gsl.weighing.mailbox import Mailbox
from dgl_bayes_gsl.weighing.mode import ACTIVE, Weighing

# The edges' numbers lie among their data, so they follow any loops that a network adds or removes.
_NUMBERS = "_edge_numbers"
_OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "dot": lambda left, right: (left * right).sum(dim=-1, keepdim=True),
}


class StandIn(dgl.DGLGraph):
    """``stand_in`` makes one. DGL derives others from it, as for each type of edge."""

    #: For a block, the whole graph's degrees at its sources (0) or destinations (1).
    whole_degrees: Callable[[int], Tensor] | None = None

    def out_degrees(self, u: Any = dgl.ALL, etype: Any = None) -> Any:
        return self._of_type(etype)._degrees_at(0, u)

    def in_degrees(self, v: Any = dgl.ALL, etype: Any = None) -> Any:
        return self._of_type(etype)._degrees_at(1, v)

    def apply_edges(self, func: Any, edges: Any = dgl.ALL, etype: Any = None) -> None:
        if _is_transformed() and dgl.base.is_all(edges):
            graph = self._of_type(etype)
            graph.edata.update(graph._messages(func))
        else:
            super().apply_edges(func, edges, etype)

    def update_all(
        self, message_func: Any, reduce_func: Any, apply_node_func: Any = None, etype: Any = None
    ) -> None:
        graph = self._of_type(etype)
        if dgl.core.is_builtin(reduce_func):
            results = {reduce_func.out_field: graph._aggregated(message_func, reduce_func)}
        else:
            results = graph._reduced(graph._messages(message_func), reduce_func)
        if apply_node_func is not None:
            data = {**graph.dstdata, **results}
            results = apply_node_func(NodeBatch(graph, graph.dstnodes(), graph.dsttypes[0], data))
        graph.dstdata.update(results)

    def reverse(self, *args: Any, **named: Any) -> dgl.DGLGraph:
        twin = super().reverse(*args, **named)
        twin.__class__ = StandIn
        for src, relation, dst in self.canonical_etypes:
            numbers = self.edges[src, relation, dst].data[_NUMBERS]
            twin.edges[dst, relation, src].data[_NUMBERS] = numbers
        return twin

    def softmax(self, scores: Tensor, norm_by: str = "dst") -> Tensor:
        """What ``edge_softmax`` gives on it."""
        return self._counted(int(norm_by == "dst")).softmax(scores)

    def _of_type(self, etype: Any) -> "StandIn":
        return self if len(self.canonical_etypes) == 1 else self[self.to_canonical_etype(etype)]

    def _counted(self, end: int) -> Counted:
        weighing, n_nodes = _weighing(), self.num_dst_nodes() if end else self.num_src_nodes()
        weight = weighing.weight_of(self.edata[_NUMBERS])
        return Counted(self._ends[end], weight, n_nodes, weighing.are_masks)

    @property
    def _ends(self) -> list[Tensor]:
        return [ends.long() for ends in self._graph.edges(0, "eid")[:2]]

    def all_edges(self, form: str = "uv", order: str = "eid", etype: Any = None) -> Any:
        """What ``edges()`` calls. A network may scatter along them itself."""
        if (form, order) != ("uv", "eid") or ACTIVE.get() is None:
            return super().all_edges(form, order, etype)
        graph, ends = self._of_type(etype), super().all_edges(form, order, etype)
        return tuple(_weighing().follows(end, graph.edata[_NUMBERS]) for end in ends)

    def _degrees_at(self, end: int, nodes: Any) -> Any:
        degrees = self.whole_degrees(end) if self.whole_degrees else self._counted(end).degree
        return _weighing().as_degrees(degrees if dgl.base.is_all(nodes) else degrees[nodes])

    def _messages(self, func: Any) -> dict[str, Tensor]:
        if not dgl.core.is_builtin(func):
            return dgl.core.invoke_edge_udf(self, dgl.ALL, self.canonical_etypes[0], func)

        def operand(target: int, field: str) -> Tensor:
            values = (self.srcdata, self.dstdata, self.edata)[target][field]
            return values if target == 2 else values.index_select(0, self._ends[target])

        if func.name.startswith("copy"):
            return {func.out_field: operand(func.target, func.in_field)}
        operands = _aligned(operand(func.lhs, func.lhs_field), operand(func.rhs, func.rhs_field))
        return {func.out_field: _OPERATIONS[func.binary_op](*operands)}

    def _aggregated(self, message: Any, reducer: Any) -> Tensor:
        edges, name = self._counted(1), getattr(message, "name", None)
        if reducer.name in ("max", "min"):
            return edges.extreme(self._messages(message)[reducer.msg_field], f"a{reducer.name}")
        # DGL's own kernel never writes the messages out.
        if _is_transformed() or name not in ("copy_u", "u_mul_e"):
            sums = edges.sum(self._messages(message)[reducer.msg_field])
        elif name == "copy_u":
            states = self.srcdata[message.in_field]
            sums = dgl.ops.u_mul_e_sum(self, states, edges.weight.to(states))
        else:
            states, own = self.srcdata[message.lhs_field], self.edata[message.rhs_field]
            sums = dgl.ops.u_mul_e_sum(self, states, own * by_row(edges.weight, own).to(states))
        return edges.averaged(sums) if reducer.name == "mean" else sums

    def _reduced(self, messages: dict[str, Tensor], reducer: Any) -> dict[str, Tensor]:
        """A Python reducer, run as DGL runs it: once for all nodes that have as many edges."""
        edges, parts = self._counted(1), []
        counts = edges.ends.bincount(minlength=edges.n_nodes)
        order = edges.ends.argsort(stable=True)
        for count in counts[counts > 0].unique():
            nodes = (counts == count).nonzero()[:, 0]
            ids = order[counts[edges.ends[order]] == count]
            mail = {key: _rows(values, ids, len(nodes)) for key, values in messages.items()}
            data = {key: values.index_select(0, nodes) for key, values in self.dstdata.items()}
            with Mailbox(mail.values(), _rows(edges.weight, ids, len(nodes)), edges.are_masks):
                parts.append((nodes, reducer(NodeBatch(self, nodes, self.dsttypes[0], data, mail))))
        results = {}
        for key in parts[0][1] if parts else ():
            rows = torch.cat([part[key] for _, part in parts])
            zeros = rows.new_zeros(edges.n_nodes, *rows.shape[1:])
            placed = zeros.index_add(0, torch.cat([nodes for nodes, _ in parts]), rows)
            results[key] = placed * by_row(edges.degree > 0, placed)
        return results


class _BlockStandIn(StandIn, DGLBlock):
    pass


def stand_in(
    graph: dgl.DGLGraph, weights: dict[Any, Tensor], whole_degrees: Any = None
) -> dgl.DGLGraph:
    """A copy of ``graph`` with these weights for each type of edge."""
    twin = graph.local_var()
    twin.__class__ = _BlockStandIn if graph.is_block else StandIn
    twin.whole_degrees = whole_degrees
    for etype, weight in weights.items():
        twin.edges[etype].data[_NUMBERS] = _weighing().number(weight)
    return twin


def _weighing() -> Weighing:
    if (weighing := ACTIVE.get()) is None:
        raise RuntimeError(
            "gnn uses its weighted graph after its forward pass has ended, as a cache or a "
            "checkpoint does. Let it take edge_weight, and pass that to its layers."
        )
    return weighing


def _is_transformed() -> bool:
    return torch._C._are_functorch_transforms_active()


def _aligned(*operands: Tensor) -> list[Tensor]:
    """DGL broadcasts what follows the rows."""
    ndim = max(operand.ndim for operand in operands)
    return [o.view(len(o), *[1] * (ndim - o.ndim), *o.shape[1:]) for o in operands]


def _rows(values: Tensor, ids: Tensor, n_nodes: int) -> Tensor:
    return values.index_select(0, ids).unflatten(0, (n_nodes, -1))
