"""A DGL model in the form laplace-torch and BackPACK expect: samples in, outputs out."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dgl
import torch
from dgl.dataloading import BlockSampler
from dgl.nn import EdgeWeightNorm
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.arguments import as_data, as_ids, check_finite
from dgl_bayes_gsl.graph.batches import Batch, check_sampler, sample_batch
from dgl_bayes_gsl.graph.edges import check_graph
from dgl_bayes_gsl.graph.features import take_rows


class NodeModel(nn.Module):
    """Maps node ids to the outputs of ``gnn`` on one graph, so that a node is a sample.

    Its parameters are those of ``gnn``. The graph, the features and the weights are used as given,
    on the device and in the dtype of those parameters. The last two are buffers, which follow
    ``.to()`` and stay out of the posterior and of ``state_dict``.

    Args:
        gnn: Called as ``gnn(graph, feat)``, or ``gnn(graph, feat, edge_weight=edge_weight)``.
            It returns one row a node; ``(N,)`` counts as ``(N, 1)``.
        graph: The graph.
        feat: ``(N, D)`` node features: a tensor, an array or a sparse matrix.
        edge_weight: One weight an edge, or None.
        sampler: One of DGL's block samplers. ``gnn`` then gets a list of blocks, the features of
            their input nodes, and a list with each block's weights. The blocks report the degrees
            of the whole graph.
    """

    feat: Tensor
    edge_weight: Tensor | None

    # DistributedDataParallel would otherwise broadcast them before every forward pass.
    _ddp_params_and_buffers_to_ignore = ("feat", "edge_weight")

    def __init__(
        self,
        gnn: nn.Module,
        graph: dgl.DGLGraph,
        feat: Any,
        edge_weight: Any | None = None,
        *,
        sampler: BlockSampler | None = None,
    ) -> None:
        super().__init__()
        feat = as_data(feat, "feat")
        check_graph(graph, len(feat))
        check_finite("feat", feat)
        if edge_weight is not None:
            edge_weight = as_data(edge_weight, "edge_weight")
            if edge_weight.shape[:1] != (graph.num_edges(),):
                raise ValueError(
                    f"edge_weight has shape {tuple(edge_weight.shape)} "
                    f"for {graph.num_edges()} edges."
                )
            check_finite("edge_weight", edge_weight)
        if sampler is not None:
            check_sampler(sampler)
            if any(isinstance(m, EdgeWeightNorm) and m._norm == "both" for m in gnn.modules()):
                raise ValueError(
                    'On a block, EdgeWeightNorm("both") sees only some of a source\'s edges. Apply '
                    "it to the whole graph, and pass the result as edge_weight."
                )
            if feat.layout != torch.strided:
                if feat.requires_grad:
                    raise ValueError("Under a sampler, sparse feat has no gradient. Detach it.")
                feat = feat.to_sparse_csr()
        self.gnn, self.graph, self.sampler = gnn, graph, sampler
        self.register_buffer("feat", feat, persistent=False)
        self.register_buffer("edge_weight", edge_weight, persistent=False)
        self._takes_sparse, self._sparse_grad, self._scale = True, False, 1.0

    def forward(self, ids: Tensor | Batch) -> Tensor:
        """The ``(S, C)`` outputs of these nodes, given as ids or as a mask."""
        if isinstance(ids, Batch):
            self._check_origin(ids)
            return self._on_blocks(ids)
        ids = as_ids(ids, len(self.feat))
        if self.sampler is not None:
            return self._on_blocks(sample_batch(self.graph, ids, self.sampler))
        if self.graph.device != self._like.device:
            self.graph = self.graph.to(self._like.device)
        weight = None if self.edge_weight is None else self.edge_weight.to(self._like)
        return self._run(self.graph.local_var(), self.feat, weight, len(self.feat), ids)

    def with_edges(self, graph: dgl.DGLGraph, edge_weight: Tensor | None) -> "NodeModel":
        """The same network and features on other edges, which are not checked."""
        twin = copy.copy(self)
        twin.graph, twin._buffers = graph, self._buffers | {"edge_weight": edge_weight}
        return twin

    def scaled(self, factor: float) -> "NodeModel":
        """The same model, with its outputs times ``factor``."""
        twin = copy.copy(self)
        twin._scale *= factor
        return twin

    def detached(self) -> "NodeModel":
        """The same model on features and weights that are leaves, to differentiate in batches.

        Under a sampler the weights' gradient is sparse.
        """
        twin = copy.copy(self)
        twin._buffers = {
            name: None if data is None else data.detach().requires_grad_(data.requires_grad)
            for name, data in self._buffers.items()
        }
        twin._sparse_grad = True
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "NodeModel":
        if self.feat.layout != torch.strided:
            memo[id(self.feat)] = self.feat.clone()  # torch cannot deep-copy a CSR tensor.
        twin = memo[id(self)] = copy.copy(self)
        twin.__dict__ = copy.deepcopy(self.__dict__, memo)
        return twin

    @property
    def _like(self) -> Tensor:
        """A tensor with the device and the dtype to compute in."""
        floats = (p for p in (*self.gnn.parameters(), self.feat) if p.is_floating_point())
        return next(floats, torch.empty(0, device=self.feat.device))

    def _on_blocks(self, batch: Batch) -> Tensor:
        feat = take_rows(self.feat, batch.input_nodes.to(self.feat.device))
        weights = None
        if self.edge_weight is not None:
            parts = batch.edge_weights(self.edge_weight, self._sparse_grad)
            weights = [part.to(self._like) for part in parts]
        blocks = [block.to(self._like.device).local_var() for block in batch.blocks]
        for block, weight in zip(blocks, weights or [], strict=False):
            block.given_weight = weight
        return self._run(blocks, feat, weights, blocks[-1].num_dst_nodes(), batch.rows)

    def _run(self, graph: Any, feat: Tensor, weight: Any, n_rows: int, rows: Tensor) -> Tensor:
        tables = (nn.Embedding, nn.EmbeddingBag)
        are_indices = not feat.is_floating_point() and any(
            isinstance(module, tables) for module in self.gnn.modules()
        )
        feat = feat.to(self._like.device, feat.dtype if are_indices else self._like.dtype)
        outputs = self._call(graph, feat, {} if weight is None else {"edge_weight": weight})
        if outputs.ndim not in (1, 2) or len(outputs) != n_rows:
            raise ValueError(
                f"gnn must return one row for each of {n_rows} nodes, "
                f"not shape {tuple(outputs.shape)}."
                + (" Does the sampler make one block a layer?" if isinstance(graph, list) else "")
            )
        outputs = outputs.reshape(len(outputs), -1)[rows.to(outputs.device)]
        return outputs if self._scale == 1 else outputs * self._scale

    def _call(self, graph: Any, feat: Tensor, weights: dict[str, Any]) -> Tensor:
        if feat.layout == torch.strided:
            return self.gnn(graph, feat, **weights)
        if self._takes_sparse:
            try:
                return self.gnn(graph, feat, **weights)
            except RuntimeError as error:
                # torch has no one exception for an operation that lacks a sparse kernel.
                if not any(word in str(error).lower() for word in ("sparse", "memory format")):
                    raise
            self._takes_sparse = False
            if not isinstance(graph, list):
                warnings.warn(
                    f"gnn cannot take sparse features, so all {tuple(feat.shape)} are made dense. "
                    "Start it with nn.Linear, or pass a sampler to expand one batch at a time.",
                    stacklevel=2,
                )
                feat = self.feat = feat.to_dense()
        return self.gnn(graph, feat.to_dense(), **weights)

    def _check_origin(self, batch: Batch) -> None:
        """Blocks from another graph would silently pick the wrong features and weights."""
        for block in batch.blocks:
            ids = block.edata[dgl.EID].to(self.graph.device, self.graph.idtype)
            named = zip((block.srcdata, block.dstdata), block.edges(), strict=True)
            ends = torch.stack([data[dgl.NID][local] for data, local in named]).to(ids)
            if len(ids) and (
                ids.max() >= self.graph.num_edges()
                or not torch.equal(ends, torch.stack(self.graph.find_edges(ids)))
            ):
                raise ValueError("The loader samples another graph than the NodeModel's.")


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Switch to eval mode, then give each submodule its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training
