"""Mini-batches of DGL blocks that stand in for the whole graph."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import dgl
import torch
from dgl.dataloading import BlockSampler
from dgl.heterograph import DGLBlock
from torch import Tensor

from dgl_bayes_gsl.graph.inputs import check_count
from dgl_bayes_gsl.noise import seeded

DEFAULT_BATCH_SIZE = 1024
_SEEDS = 2**31 - 1


class Block(DGLBlock):
    """A block that reports the whole graph's degrees, so that layers normalise as they do there.

    Where neighbours were left out, a built-in sum of the sources, plain or by ``given_weight``, is
    scaled up to an unbiased estimate of the whole sum. All else acts on the sample as it is.
    """

    # DGL derives graphs of this class without calling ``of``. They keep their own degrees.
    _degrees: tuple[Tensor, Tensor] | None = None
    _shortfall: Tensor | None = None
    #: The edge weights that the model is handed with this block.
    given_weight: Tensor | None = None

    @classmethod
    def of(cls, block: DGLBlock, graph: dgl.DGLGraph) -> "Block":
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

    def out_degrees(self, u: Any = dgl.ALL, etype: Any = None) -> Any:
        if self._degrees is None:
            return super().out_degrees(u, etype)
        return _lookup(self._degrees[0].to(self.device), u)

    def in_degrees(self, v: Any = dgl.ALL, etype: Any = None) -> Any:
        if self._degrees is None:
            return super().in_degrees(v, etype)
        return _lookup(self._degrees[1].to(self.device), v)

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


def _lookup(degrees: Tensor, nodes: Any) -> Any:
    if dgl.base.is_all(nodes):
        return degrees.clone()
    return int(degrees[nodes]) if isinstance(nodes, int) else degrees[nodes]


def _scaled(field: str, scale: Tensor, then: Callable[[Any], dict] | None) -> Callable[[Any], dict]:
    def apply(nodes: Any) -> dict:
        total = nodes.data[field]
        nodes.data[field] = total * scale.to(total).view(-1, *[1] * (total.ndim - 1))
        return {field: nodes.data[field]} | (then(nodes) if then else {})

    return apply


@dataclass(frozen=True, eq=False)
class Batch:
    """The blocks that compute some nodes, first layer first.

    Attributes:
        blocks: As DGL's samplers make them, with the whole graph's degrees.
        rows: For each node asked for, its row in the last block's output.
    """

    blocks: list[Block]
    rows: Tensor

    @property
    def input_nodes(self) -> Tensor:
        """The nodes whose features the first layer reads."""
        return self.blocks[0].srcdata[dgl.NID].long()

    def edge_weights(self, edge_weight: Tensor, sparse_grad: bool = False) -> list[Tensor]:
        """Each block's part of the whole graph's weights, differentiably.

        A sparse gradient takes no time for the other edges, but only a leaf can receive one.
        """
        ids = [block.edata[dgl.EID].to(edge_weight.device, torch.long) for block in self.blocks]
        index = torch.cat(ids).view(-1, *[1] * (edge_weight.ndim - 1))
        index = index.expand(-1, *edge_weight.shape[1:])
        chosen = edge_weight.gather(0, index, sparse_grad=sparse_grad)
        return list(chosen.split([len(part) for part in ids]))

    # laplace-torch treats a batch as a tensor of samples.

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice | Tensor) -> "Batch":
        return replace(self, rows=self.rows[index])

    def to(self, device: torch.device) -> "Batch":
        return Batch([block.to(device) for block in self.blocks], self.rows.to(device))


def check_sampler(sampler: Any) -> None:
    """Refuse a sampler that does not make blocks of uniformly chosen incoming edges."""
    if not isinstance(sampler, BlockSampler):
        raise TypeError(
            "sampler must be one of DGL's block samplers, such as NeighborSampler or "
            f"MultiLayerFullNeighborSampler, not {type(sampler).__name__}."
        )
    if getattr(sampler, "edge_dir", "in") != "in":
        raise ValueError('Messages arrive on incoming edges: give the sampler edge_dir="in".')
    if getattr(sampler, "prob", None) or getattr(sampler, "importance_sampling", 0):
        raise ValueError(
            "sampler must pick neighbours uniformly, or sums over them would be biased. "
            "Leave out its prob, mask and importance_sampling."
        )


def check_batching(
    sampler: BlockSampler | None, batch_size: int | None, distributed: bool = False
) -> None:
    """Refuse a learner's options for batches unless they go together."""
    if distributed and (sampler is None or not torch.distributed.is_initialized()):
        raise ValueError("distributed=True needs a sampler, and init_process_group before it.")
    if sampler is None:
        if batch_size is not None:
            raise ValueError("batch_size needs a sampler, such as DGL's NeighborSampler.")
        return
    check_sampler(sampler)
    if batch_size is not None:
        check_count("batch_size", batch_size)


def count_blocks(sampler: BlockSampler) -> int:
    """The blocks that ``sampler`` makes for a batch."""
    loop, ids = dgl.graph(([0], [0])), torch.zeros(1, dtype=torch.long)
    with seeded(0):
        # DGL's samplers hold on to their last graph.
        return len(sample_batch(loop, ids, copy.copy(sampler)).blocks)


def sampler_settings(sampler: BlockSampler) -> tuple:
    """What tells one sampler from another, for a checkpoint."""
    return type(sampler), getattr(sampler, "fanouts", None), getattr(sampler, "replace", None)


def sample_batch(graph: dgl.DGLGraph, ids: Tensor, sampler: BlockSampler) -> Batch:
    """Blocks for ``ids``, which may be unsorted, repeated or empty.

    DGL's generator is seeded from torch's, so ``torch.manual_seed`` repeats a sample.
    """
    seeds, rows = ids.unique(return_inverse=True)
    if len(seeds) == 0:
        seeds = seeds.new_zeros(1)  # DGL needs a seed; no row refers to it.
    if graph.idtype == torch.int32 and getattr(sampler, "fused", False):
        # DGL's fused sampler corrupts its node map on int32 graphs, from the second call on.
        sampler = copy.copy(sampler)
        sampler.fused = False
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
    return Batch([Block.of(block, graph) for block in blocks], rows)
