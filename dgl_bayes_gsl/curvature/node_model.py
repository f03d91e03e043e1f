"""A graph network in the form laplace-torch and BackPACK expect: samples in, outputs out."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.checks import check_finite
from dgl_bayes_gsl.curvature.calling import call, graph_for
from dgl_bayes_gsl.data import Graph, as_data, as_ids, list_edges
from dgl_bayes_gsl.data.batches import Batch, Sampler, check_sampler, sample_batch
from dgl_bayes_gsl.ops.sparse import take_rows


class NodeModel(nn.Module):
    """Maps node ids to the outputs of ``gnn`` on one graph, so that a node is a sample.

    Its parameters are those of ``gnn``. The graph, the features and the weights are used as given,
    on the device and in the dtype of those parameters. The last two are buffers, which follow
    ``.to()`` and stay out of the posterior and of ``state_dict``.

    Args:
        gnn: Called as ``gnn(graph, feat)`` or, if its second parameter is ``edge_index``, as
            ``gnn(feat, edge_index)``; with any weights as ``edge_weight=``. With one parameter,
            it gets a PyG ``Data`` that holds all three. It returns one row a node; ``(N,)`` counts
            as ``(N, 1)``.
        graph: Any kind of graph. ``gnn`` gets a DGL graph or a PyG ``Data`` as it is, and a DGL
            graph for the other kinds.
        feat: ``(N, D)`` node features: a tensor, an array or a sparse matrix.
        edge_weight: One weight an edge, or None.
        sampler: A list of fan-outs, or one of DGL's block samplers. ``gnn`` then gets a list of
            DGL's blocks, the features of their input nodes, and a list with each block's weights.
            The blocks report the degrees of the whole graph.
    """

    feat: Tensor
    edge_weight: Tensor | None

    # DistributedDataParallel would otherwise broadcast them before every forward pass.
    _ddp_params_and_buffers_to_ignore = ("feat", "edge_weight")

    def __init__(
        self,
        gnn: nn.Module,
        graph: Any,
        feat: Any,
        edge_weight: Any | None = None,
        *,
        sampler: Sampler | None = None,
    ) -> None:
        super().__init__()
        feat = as_data(feat, "feat")
        edges = list_edges(graph, len(feat), edge_weight)
        check_finite("feat", feat)
        check_finite("edge_weight", edges.weight)
        if sampler is not None:
            check_sampler(sampler)
            if feat.layout != torch.strided:
                if feat.requires_grad:
                    raise ValueError("Under a sampler, sparse feat has no gradient. Detach it.")
                feat = feat.to_sparse_csr()
        self.gnn, self.sampler = gnn, sampler
        self.graph = graph_for(gnn, graph, edges, sampler is not None)
        edge_weight = edges.weight if edges.is_weighted else None
        self.register_buffer("feat", feat, persistent=False)
        self.register_buffer("edge_weight", edge_weight, persistent=False)
        self._takes_sparse, self._sparse_grad, self._scale = True, False, 1.0

    def forward(self, ids: Tensor | Batch) -> Tensor:
        """The ``(S, C)`` outputs of these nodes, given as ids or as a mask."""
        if isinstance(ids, Batch):
            for block in ids.blocks:
                block.check_origin(self.graph)
            return self._on_blocks(ids)
        ids = as_ids(ids, len(self.feat))
        if self.sampler is not None:
            return self._on_blocks(sample_batch(self.graph, ids, self.sampler))
        if isinstance(self.graph, Tensor | Graph):
            self.graph = self.graph.to(self._like.device)
        weight = None if self.edge_weight is None else self.edge_weight.to(self._like)
        return self._run(self.graph, self.feat, weight, len(self.feat), ids)

    def with_edges(self, graph: Any, edge_weight: Tensor | None) -> "NodeModel":
        """The same network and features on other edges, whose weights are not checked."""
        twin, edges = copy.copy(self), list_edges(graph, len(self.feat), edge_weight)
        twin.graph = graph_for(self.gnn, graph, edges, self.sampler is not None)
        twin._buffers = self._buffers | {"edge_weight": edges.weight if edges.is_weighted else None}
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
        blocks = batch.to(self._like.device).blocks
        return self._run(blocks, feat, weights, blocks[-1].n_dst, batch.rows)

    def _run(self, graph: Any, feat: Tensor, weight: Any, n_rows: int, rows: Tensor) -> Tensor:
        tables = (nn.Embedding, nn.EmbeddingBag)
        are_indices = not feat.is_floating_point() and any(
            isinstance(module, tables) for module in self.gnn.modules()
        )
        feat = feat.to(self._like.device, feat.dtype if are_indices else self._like.dtype)
        outputs = self._call(graph, feat, weight)
        if outputs.ndim not in (1, 2) or len(outputs) != n_rows:
            raise ValueError(
                f"gnn must return one row for each of {n_rows} nodes, "
                f"not shape {tuple(outputs.shape)}."
                + (" Does the sampler make one block a layer?" if isinstance(graph, list) else "")
            )
        outputs = outputs.reshape(len(outputs), -1)[rows.to(outputs.device)]
        return outputs if self._scale == 1 else outputs * self._scale

    def _call(self, graph: Any, feat: Tensor, weight: Any) -> Tensor:
        if feat.layout == torch.strided:
            return call(self.gnn, graph, feat, weight)
        if self._takes_sparse:
            try:
                return call(self.gnn, graph, feat, weight)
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
        return call(self.gnn, graph, feat.to_dense(), weight)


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
