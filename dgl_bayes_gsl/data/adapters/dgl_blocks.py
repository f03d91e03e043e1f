"""DGL's samplers and blocks."""

import copy
import sys
import traceback
from collections.abc import Callable
from itertools import islice
from typing import Any

import dgl
import torch
from dgl.dataloading import DataLoader, LaborSampler, NeighborSampler
from dgl.heterograph import DGLBlock
from dgl.nn import EdgeWeightNorm
from dgl.ops import edge_softmax
from torch import Tensor, nn

from dgl_bayes_gsl.data.adapters import dgl_graph
from dgl_bayes_gsl.data.batches import are_fanouts, check_sampler
from dgl_bayes_gsl.data.graph import Block, Graph
from dgl_bayes_gsl.randomness import generator, lent, seeded

_SEEDS = 2**31 - 1
# Where LaborSampler leaves each edge's importance, which averages 1 at a destination.
_IMPORTANCE = "edge_weights"
_PRODUCTS = "u_mul_e", "e_mul_u"
# DGL's ways to normalise weights, and how many calls deep they read a block's edges.
_NORMALISERS, _CALLERS = (edge_softmax.__code__, EdgeWeightNorm.forward.__code__), 5


class WholeDegreeBlock(DGLBlock):
    """A block that reports the whole graph's degrees, so that layers normalise as they do there.

    Where neighbours were left out, a built-in sum is scaled up to an estimate of the whole sum,
    unless its weights are normalised on the sample. All else acts on the sample as it is.
    """

    # DGL derives graphs of this class without calling ``of``. They keep their own degrees.
    _degrees: Any = None
    _shortfall: Tensor | None = None
    _importance: Tensor | None = None
    # What has been done with it, or with any of its local copies, in one forward pass.
    _events: set[str] | None = None
    #: The edge weights that the model is handed with this block.
    given_weight: Tensor | None = None
    #: The whole graph, and a function from its edges' ids to their weights, if it has any.
    weighted_whole: tuple[dgl.DGLGraph, Callable[[Tensor], Tensor]] | None = None

    @classmethod
    def of(cls, block: DGLBlock, graph: dgl.DGLGraph, mean_fanout: int = -1) -> "WholeDegreeBlock":
        """``block``, which was sampled from ``graph`` and is left unchanged.

        With a ``mean_fanout``, each edge was drawn on its own, as ``LaborSampler`` draws them.
        """
        src, dst = (
            data[dgl.NID].to(graph.device, graph.idtype) for data in (block.srcdata, block.dstdata)
        )
        whole_in, own_in = graph.in_degrees(dst).to(block.device), block.in_degrees()
        whole = block.local_var()
        whole.__class__ = cls
        whole._degrees = graph.out_degrees(src).to(block.device), whole_in
        shortfall = whole_in.double().clamp(min=1) / own_in.clamp(min=1)
        if mean_fanout != -1:
            degree, whole._importance = whole_in.double().clamp(min=1), block.edata.get(_IMPORTANCE)
            chance = (mean_fanout / degree).clamp(max=1)
            if whole._importance is None:
                shortfall = 1 / chance
            else:  # They average 1, so draws that find an edge make up for those that do not.
                shortfall /= 1 - (1 - chance) ** degree
        if (shortfall != 1).any():
            whole._shortfall = shortfall
        return whole

    @property
    def _graph(self) -> Any:
        # Dropout and edge weights hide a normalisation in its values: this read is its only trace.
        if self._events is not None:
            callers = islice(traceback.walk_stack(sys._getframe()), _CALLERS)
            if any(frame.f_code in _NORMALISERS for frame, _ in callers):
                self._events.add("normalised")
        return self.__dict__["_graph"]

    @_graph.setter
    def _graph(self, index: Any) -> None:
        self.__dict__["_graph"] = index

    @property
    def nodes_in_graph(self) -> Tensor:
        return self.srcdata[dgl.NID].long()

    @property
    def edge_ids(self) -> Tensor:
        return self.edata[dgl.EID].long()

    @property
    def n_dst(self) -> int:
        return self.num_dst_nodes()

    def with_weight(self, weight: Tensor | None) -> "WholeDegreeBlock":
        """A copy for a network, which is handed these weights with it."""
        block = self.local_var()
        block.given_weight, block._events = weight, set()
        return block

    def as_edges(self) -> Block:
        src, dst = self.edges()
        stands_for = torch.ones(len(dst)) if self._shortfall is None else self._shortfall[dst]
        if self._importance is not None:
            stands_for = stands_for * self._importance
        ids: Any = {"nodes_in_graph": self.nodes_in_graph, "edge_ids": self.edge_ids}
        return Block(src, dst, stands_for, self.num_src_nodes(), n_seeds=self.n_dst, **ids)

    def check_origin(self, graph: dgl.DGLGraph) -> None:
        """Blocks from another graph would silently pick the wrong features and weights."""
        ids = self.edge_ids.to(graph.device, graph.idtype)
        ends = self.nodes_in_graph[torch.stack(self.edges())].to(ids)
        if len(ids) and (
            ids.max() >= graph.num_edges() or not ends.equal(torch.stack(graph.find_edges(ids)))
        ):
            raise ValueError("The loader samples another graph than the NodeModel's.")

    def out_degrees(self, u: Any = dgl.ALL, etype: Any = None) -> Any:
        return super().out_degrees(u, etype) if self._degrees is None else self._whole(0, u)

    def in_degrees(self, v: Any = dgl.ALL, etype: Any = None) -> Any:
        return super().in_degrees(v, etype) if self._degrees is None else self._whole(1, v)

    def whole_degrees(self, end: int) -> Tensor:
        """The weighted degrees of its sources (0) or destinations (1) in the whole graph."""
        if self.weighted_whole is None:
            return self._whole(end, dgl.ALL)
        graph, weight_of = self.weighted_whole
        nodes = (self.dstdata if end else self.srcdata)[dgl.NID].to(graph.device, graph.idtype)
        *ends, ids = (graph.in_edges if end else graph.out_edges)(nodes, "all")
        known, order = nodes.sort()
        weight = weight_of(ids.long()).flatten()
        rows = order[torch.searchsorted(known, ends[end])].to(weight.device)
        return weight.new_zeros(len(nodes)).index_add(0, rows, weight)

    def _whole(self, end: int, nodes: Any) -> Any:
        degrees = self._degrees[end].to(self.device)
        if dgl.base.is_all(nodes):
            return degrees.clone()
        return int(degrees[nodes]) if isinstance(nodes, int) else degrees[nodes]

    def update_all(
        self, message_func: Any, reduce_func: Any, apply_node_func: Any = None, etype: Any = None
    ) -> None:
        # DGL's reducers count messages by in_degrees. This copy shares the node and edge data.
        plain = copy.copy(self)
        plain.__class__ = DGLBlock
        reducer = getattr(reduce_func, "name", None)
        is_sampled = self._shortfall is not None or self._importance is not None
        if is_sampled and reducer in ("sum", "mean") and not self._is_normalised(message_func):
            if self._importance is not None:
                message_func = self._by_importance(message_func, self._importance)
            if self._shortfall is not None and reducer == "sum":
                apply_node_func = _scaled(reduce_func.out_field, self._shortfall, apply_node_func)
        if self.num_edges() == 0 and reducer in ("max", "min"):
            # All three are zero without edges, but DGL gives a maximum's gradient to node 0.
            reduce_func = dgl.function.sum(reduce_func.msg_field, reduce_func.out_field)
        plain.update_all(message_func, reduce_func, apply_node_func, etype)

    def _is_normalised(self, message: Any) -> bool:
        """Whether the weights of these messages share out 1 among the sample, as attention does."""
        weight, given = self._weight_in(message), self.given_weight
        if getattr(message, "name", None) == "copy_u" or _is_same(weight, given):
            return False
        if "normalised" in (self._events or ()):
            return True
        if weight is None or self.num_edges() == 0:
            return False
        weight = weight.detach().reshape(len(weight), -1)
        if given is None or given.numel() != len(weight):
            return self._adds_up_to_one(weight)
        given = given.detach().reshape(-1, 1)
        if not torch.allclose(weight * given.sum(), given * weight.sum(dim=0)):
            return self._adds_up_to_one(weight) or self._adds_up_to_one(weight / given)
        if self._adds_up_to_one(weight) and not torch.allclose(weight, given):
            raise NotImplementedError(
                "These weights are a multiple of edge_weight and add up to 1 on the sample, so "
                "their sum may or may not need scaling. Pass the final weights as edge_weight."
            )
        return False

    def _adds_up_to_one(self, weight: Tensor) -> bool:
        dst = self.edges()[1].long()
        totals = weight.new_zeros(self.n_dst, weight.shape[1]).index_add(0, dst, weight)[dst]
        return torch.allclose(totals, totals.new_ones(()), atol=1e-4)

    def _weight_in(self, message: Any) -> Tensor | None:
        if getattr(message, "name", None) not in _PRODUCTS:
            return None
        return self.edata[message.rhs_field if message.name == "u_mul_e" else message.lhs_field]

    def _by_importance(self, message: Any, importance: Tensor) -> Any:
        """``message`` with each edge's share, unless the network has applied that itself."""
        name, weight = getattr(message, "name", None), self._weight_in(message)
        if _is_same(weight, importance):
            return message
        if name == "copy_u":
            source = message.in_field
            weight = self.srcdata[source].new_ones(len(importance))
        elif weight is not None:
            source = message.lhs_field if name == "u_mul_e" else message.rhs_field
        else:
            raise NotImplementedError(
                "Under importance_sampling, messages must be copy_u or u_mul_e. Turn it off."
            )
        self.edata["_weighted"] = weight * _as_column(importance, weight)
        return dgl.function.u_mul_e(source, "_weighted", message.out_field)


def _is_same(tensor: Tensor | None, other: Tensor | None) -> bool:
    return tensor is not None and other is not None and tensor.data_ptr() == other.data_ptr()


def _as_column(scale: Tensor, like: Tensor) -> Tensor:
    return scale.to(like).view(-1, *[1] * (like.ndim - 1))


def _scaled(field: str, scale: Tensor, then: Callable[[Any], dict] | None) -> Callable[[Any], dict]:
    def apply(nodes: Any) -> dict:
        total = nodes.data[field]
        nodes.data[field] = total * _as_column(scale, total)
        return {field: nodes.data[field]} | (then(nodes) if then else {})

    return apply


def sample(graph: dgl.DGLGraph, seeds: Tensor, sampler: Any) -> list[WholeDegreeBlock]:
    """Blocks for distinct ``seeds``. DGL's generator is seeded from the present stream."""
    if are_fanouts(sampler):
        sampler = NeighborSampler(list(sampler))
    if graph.idtype == torch.int32 and getattr(sampler, "fused", False):
        sampler = copy.copy(sampler)
        sampler.fused = False  # Fused, it corrupts its node map from the second call on.
    # DGL's state cannot be saved, so the user's own stream goes on from one of its numbers.
    resumed = int(dgl.random.choice(_SEEDS, 1))
    if any(fanout != -1 for fanout in getattr(sampler, "fanouts", [None])):
        dgl.seed(seed := int(torch.randint(_SEEDS, (), generator=generator())))
        if isinstance(sampler, LaborSampler):
            sampler.set_seed(seed)  # It has a generator of its own.
    # On several threads, a race decides the order of a block's nodes, and so what dropout drops.
    n_threads = dgl.utils.get_num_threads()
    dgl.utils.set_num_threads(1)
    try:
        with lent(not type(sampler).__module__.startswith("dgl.")):
            blocks = sampler.sample_blocks(graph, seeds.to(graph.device, graph.idtype))[2]
    finally:
        dgl.utils.set_num_threads(n_threads)
    dgl.seed(resumed)
    return with_whole_degrees(blocks, graph, sampler)


def with_whole_degrees(blocks: list[DGLBlock], graph: Any, sampler: Any) -> list[WholeDegreeBlock]:
    """The ``blocks`` that ``sampler`` drew from ``graph``."""
    fanouts = sampler.fanouts if isinstance(sampler, LaborSampler) else [-1] * len(blocks)
    return [WholeDegreeBlock.of(b, graph, k) for b, k in zip(blocks, fanouts, strict=True)]


def sample_edges(graph: Graph, seeds: Tensor, sampler: Any) -> list[Block]:
    """``sample`` for the package's own graphs and networks."""
    whole = graph.derived("sampled by DGL", lambda: dgl_graph.write(graph.to(torch.device("cpu"))))
    # A sampler holds on to its last graph, so the graph owns a copy of it.
    own, _ = graph.derived(f"sampler {id(sampler)}", lambda: (copy.copy(sampler), sampler))
    return [block.as_edges().to(graph.src.device) for block in sample(whole, seeds, own)]


def count_blocks(sampler: Any) -> int:
    with seeded(0):
        return len(sample(dgl.graph(([0], [0])), torch.tensor([0]), copy.copy(sampler)))


def check_network(gnn: nn.Module) -> None:
    """Refuse a layer that would be wrong on blocks."""
    if any(isinstance(m, EdgeWeightNorm) and m._norm == "both" for m in gnn.modules()):
        raise ValueError(
            'On a block, EdgeWeightNorm("both") sees only some of a source\'s edges. Apply '
            "it to the whole graph, and pass the result as edge_weight."
        )


def check_loader(loader: Any) -> None:
    """Refuse a loader that does not give each node once, in sound blocks."""
    if not isinstance(loader, DataLoader):
        raise TypeError(f"loader must be a dgl.dataloading.DataLoader, not {type(loader)}.")
    check_sampler(loader.graph_sampler)
    if loader.use_ddp:
        raise ValueError(
            "use_ddp pads the nodes, so some would count twice, and Laplace.fit sees one process "
            "only. Fit on all the nodes, or call log_evidence(..., distributed=True)."
        )
    if loader.dataset.drop_last:
        raise ValueError("drop_last would leave labelled nodes out of the curvature. Turn it off.")
    if loader.graph.idtype == torch.int32 and getattr(loader.graph_sampler, "fused", False):
        raise ValueError(
            "DGL's fused sampler makes wrong blocks on an int32 graph. "
            "Give the sampler fused=False, or use graph.long()."
        )
