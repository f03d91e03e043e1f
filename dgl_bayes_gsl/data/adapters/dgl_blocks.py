"""DGL's samplers and blocks."""

import copy
from collections.abc import Callable
from typing import Any

import dgl
import torch
from dgl.dataloading import DataLoader, NeighborSampler
from dgl.heterograph import DGLBlock
from dgl.nn import EdgeWeightNorm
from torch import Tensor, nn

from dgl_bayes_gsl.data.adapters import dgl_graph
from dgl_bayes_gsl.data.batches import are_fanouts, check_sampler
from dgl_bayes_gsl.data.graph import Block, Graph
from dgl_bayes_gsl.ops.noise import seeded

_SEEDS = 2**31 - 1


class WholeDegreeBlock(DGLBlock):
    """A block that reports the whole graph's degrees, so that layers normalise as they do there.

    Where neighbours were left out, a built-in sum of the sources, plain or by ``given_weight``, is
    scaled up to an unbiased estimate of the whole sum. All else acts on the sample as it is.
    """

    # DGL derives graphs of this class without calling ``of``. They keep their own degrees.
    _degrees: Any = None
    _shortfall: Tensor | None = None
    #: The edge weights that the model is handed with this block.
    given_weight: Tensor | None = None

    @classmethod
    def of(cls, block: DGLBlock, graph: dgl.DGLGraph) -> "WholeDegreeBlock":
        """``block``, which was sampled from ``graph`` and is left unchanged."""
        src, dst = (
            data[dgl.NID].to(graph.device, graph.idtype) for data in (block.srcdata, block.dstdata)
        )
        whole_in, own_in = graph.in_degrees(dst).to(block.device), block.in_degrees()
        whole = block.local_var()
        whole.__class__ = cls
        whole._degrees = graph.out_degrees(src).to(block.device), whole_in
        if not torch.equal(whole_in, own_in):
            whole._shortfall = whole_in.double() / own_in.clamp(min=1)
        return whole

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
        block.given_weight = weight
        return block

    def as_edges(self) -> Block:
        src, dst = self.edges()
        stands_for = torch.ones(len(dst)) if self._shortfall is None else self._shortfall[dst]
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
        if self._shortfall is not None and self._is_plain_sum(message_func, reduce_func):
            apply_node_func = _scaled(reduce_func.out_field, self._shortfall, apply_node_func)
        if self.num_edges() == 0 and getattr(reduce_func, "name", None) in ("max", "min"):
            # All three are zero without edges, but DGL gives a maximum's gradient to node 0.
            reduce_func = dgl.function.sum(reduce_func.msg_field, reduce_func.out_field)
        plain.update_all(message_func, reduce_func, apply_node_func, etype)

    def _is_plain_sum(self, message_func: Any, reduce_func: Any) -> bool:
        """Any weight that a layer computes may be normalised on the sample, as attention is."""
        message = getattr(message_func, "name", None)
        if getattr(reduce_func, "name", None) != "sum":
            return False
        if message not in ("u_mul_e", "e_mul_u") or self.given_weight is None:
            return message == "copy_u"
        field = message_func.rhs_field if message == "u_mul_e" else message_func.lhs_field
        return self.edata[field].data_ptr() == self.given_weight.data_ptr()


def _scaled(field: str, scale: Tensor, then: Callable[[Any], dict] | None) -> Callable[[Any], dict]:
    def apply(nodes: Any) -> dict:
        total = nodes.data[field]
        nodes.data[field] = total * scale.to(total).view(-1, *[1] * (total.ndim - 1))
        return {field: nodes.data[field]} | (then(nodes) if then else {})

    return apply


def sample(graph: dgl.DGLGraph, seeds: Tensor, sampler: Any) -> list[WholeDegreeBlock]:
    """Blocks for distinct ``seeds``. DGL's generator is seeded from torch's."""
    if are_fanouts(sampler):
        sampler = NeighborSampler(list(sampler))
    if graph.idtype == torch.int32 and getattr(sampler, "fused", False):
        sampler = copy.copy(sampler)
        sampler.fused = False  # Fused, it corrupts its node map from the second call on.
    # DGL's state cannot be saved, so the user's own stream goes on from one of its numbers.
    resumed = int(dgl.random.choice(_SEEDS, 1))
    if any(fanout != -1 for fanout in getattr(sampler, "fanouts", [None])):
        dgl.seed(int(torch.randint(_SEEDS, ())))
    # On several threads, a race decides the order of a block's nodes, and so what dropout drops.
    n_threads = dgl.utils.get_num_threads()
    dgl.utils.set_num_threads(1)
    try:
        blocks = sampler.sample_blocks(graph, seeds.to(graph.device, graph.idtype))[2]
    finally:
        dgl.utils.set_num_threads(n_threads)
    dgl.seed(resumed)
    return [WholeDegreeBlock.of(block, graph) for block in blocks]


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
