"""A graph network in the form laplace-torch and BackPACK expect: samples in, outputs out."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.checks import check_choice, check_finite
from dgl_bayes_gsl.curvature.calling import call, call_typed, graph_for, typed_graph_for
from dgl_bayes_gsl.curvature.id_model import IdModel, Outputs, as_rows, each, tensors_in
from dgl_bayes_gsl.curvature.id_model import eval_mode as eval_mode
from dgl_bayes_gsl.data import Graph, as_data, as_ids, list_edges
from dgl_bayes_gsl.data.batches import Batch, Sampler, check_sampler, sample_batch
from dgl_bayes_gsl.data.typed import is_by_type, is_typed, read_typed
from dgl_bayes_gsl.ops.sparse import take_rows

_DATA = "feat", "edge_weight"


class NodeModel(IdModel):
    """Maps node ids to the outputs of ``gnn`` on one graph, so that a node is a sample.

    Its parameters are those of ``gnn``. The graph, the features and the weights are used as given,
    on the device and in the dtype of those parameters. The last two are buffers, which follow
    ``.to()`` and stay out of the posterior and of ``state_dict``. Integer features stay integers if
    ``gnn`` has an embedding. Ids may be unsorted, repeated or empty, or a mask.

    Hooks that change gradients are ignored, and so is a layer's ``cached=True``. NaN, infinity and
    ids out of range are refused, as are parameters that autograd does not see, such as those under
    ``no_grad`` or in a reentrant checkpoint. Sparse features are made dense if ``gnn`` fails on
    them: a batch's rows or, with a warning, the whole matrix.

    Where a sampler draws k of a node's d edges uniformly:

    - A built-in sum, plain or weighted, is scaled by d / k. It and a built-in mean are unbiased.
    - A sum by weights that went through ``edge_softmax`` or ``EdgeWeightNorm``, or add up to 1 at
      every node, is not scaled. Nor are maxima, minima, Python reducers and direct calls of
      ``dgl.ops``, whose means divide by d. All these are biased.
    - ``LaborSampler`` draws k edges on average, and none gives a mean of 0. Its importance
      sampling is biased, as DGL normalises those weights on the sample.

    ``torch.manual_seed`` repeats the samples, as each draw reseeds DGL's generator and runs on one
    thread. Samplers with ``prob`` or ``mask`` are refused.

    Args:
        gnn: Called as ``gnn(graph, feat)`` or, if its second parameter is ``edge_index``, as
            ``gnn(feat, edge_index)``; with any weights as ``edge_weight=``. With one parameter,
            it gets a PyG ``Data`` that holds all three. It returns one row a node; ``(N,)`` counts
            as ``(N, 1)``. For the heteroscedastic likelihood it may return ``(mean, variance)``.
        graph: Any kind of graph. ``gnn`` gets a DGL graph or a PyG ``Data`` as it is, and a DGL
            graph for the other kinds.
        feat: ``(N, D)`` node features: a tensor, an array or a sparse matrix.
        edge_weight: One weight an edge, or None.
        sampler: A list of fan-outs, where -1 takes all neighbours, or one of DGL's block samplers.
            ``gnn`` then gets a list of DGL's blocks, the features of their input nodes, and a list
            with each block's weights. The blocks report the degrees of the whole graph.
        ntype: In a heterogeneous graph, the type of node that ids name. ``feat`` and
            ``edge_weight`` are then dicts by type, and ``gnn`` returns one, or that type's rows.
            The graph is DGL's, a ``HeteroData`` or a dict of ``edge_index``, and takes no sampler.
            PyG's networks are called as ``gnn(x_dict, edge_index_dict)`` or ``gnn(data)``.
    """

    feat: Any
    edge_weight: Any

    # DistributedDataParallel would otherwise broadcast them before every forward pass.
    _ddp_params_and_buffers_to_ignore = _DATA
    # The number of nodes of each type, if the graph has types.
    _counts: dict[str, int] | None = None
    ntype: str | None = None

    def __init__(
        self,
        gnn: nn.Module,
        graph: Any,
        feat: Any,
        edge_weight: Any | None = None,
        *,
        sampler: Sampler | None = None,
        ntype: str | None = None,
    ) -> None:
        super().__init__()
        self.gnn, self.sampler, self.ntype = gnn, sampler, ntype
        self._takes_sparse, self._sparse_grad, self._scale = True, False, 1.0
        has_types = is_typed(graph) or (is_by_type(feat) and hasattr(graph, "ntypes"))
        data = (self._read_typed if has_types else self._read)(graph, feat, edge_weight)
        for name, values in zip(_DATA, data, strict=True):
            if isinstance(values, dict):
                setattr(self, name, values)
            else:
                self.register_buffer(name, values, persistent=False)

    def _read(self, graph: Any, feat: Any, edge_weight: Any) -> tuple[Any, Any]:
        if self.ntype is not None or is_by_type(feat):
            raise ValueError("ntype, and feat as a dict, need a heterogeneous graph.")
        feat = as_data(feat, "feat")
        edges = list_edges(graph, len(feat), edge_weight)
        check_finite("feat", feat)
        check_finite("edge_weight", edges.weight)
        if self.sampler is not None:
            check_sampler(self.sampler)
            if feat.layout != torch.strided:
                if feat.requires_grad:
                    raise ValueError("Under a sampler, sparse feat has no gradient. Detach it.")
                feat = feat.to_sparse_csr()
        self.graph = graph_for(self.gnn, graph, edges, self.sampler is not None)
        return feat, edges.weight if edges.is_weighted else None

    def _read_typed(self, graph: Any, feat: Any, edge_weight: Any) -> tuple[Any, Any]:
        if self.sampler is not None:
            raise ValueError("A sampler needs a homogeneous graph, but graph is heterogeneous.")
        typed, feat, edge_weight = read_typed(graph, feat, edge_weight)
        self.graph, self._counts = typed_graph_for(self.gnn, typed), typed.n_nodes
        if self.ntype is None and len(self._counts) == 1:
            (self.ntype,) = self._counts
        self.count(self.ntype)
        return feat, edge_weight

    def count(self, ntype: str | None = None) -> int:
        """The number of nodes of this type, by default the model's own."""
        if self._counts is None:
            return len(self.feat)
        chosen: Any = ntype or self.ntype
        check_choice("graph is heterogeneous, so ntype", chosen, self._counts)
        return self._counts[chosen]

    def read_ids(self, ids: Any) -> Tensor:
        return as_ids(ids, self.count())

    @property
    def is_sampled(self) -> bool:
        return self.sampler is not None

    def _outputs(self, ids: Tensor | Batch) -> Outputs:
        if not isinstance(ids, Batch):
            return self.rows([self.ntype], [self.read_ids(ids)])[0]
        for block in ids.blocks:
            block.check_origin(self.graph)
        return self._picked(self._on_blocks(ids), ids.rows)

    def rows(self, ntypes: Sequence[str | None], ids: Sequence[Tensor]) -> list[Any]:
        """The outputs at several lists of checked ids, each of its type, from one forward pass."""
        if self.sampler is not None:
            batch = sample_batch(self.graph, torch.cat(list(ids)), self.sampler)
            outputs = self._on_blocks(batch)
            return [self._picked(outputs, part) for part in batch.rows.split(list(map(len, ids)))]
        by_type = self._on_whole_graph([ntype or self.ntype for ntype in ntypes])
        return list(map(self._picked, by_type, ids))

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

    def sources(self) -> list[Tensor]:
        data = tensors_in(self.edge_weight) + tensors_in(self.feat)
        return [tensor for tensor in data if tensor.requires_grad]

    def detached(self) -> Self:
        """Under a sampler the weights' gradient is then sparse."""
        twin = copy.copy(self)
        twin._buffers, twin._sparse_grad = self._buffers.copy(), True
        for name in _DATA:
            leaves = each(lambda t: t.detach().requires_grad_(t.requires_grad), getattr(self, name))
            setattr(twin, name, leaves)
        return twin

    def shared_data(self) -> dict[str, list[Tensor]]:
        if self._counts is None:
            sizes = [self.count(), list_edges(self.graph, self.count()).n_edges]
        else:
            sizes = list(self._counts.values())
        feats = tensors_in(self.feat)
        return {
            "the graph": [torch.tensor(sizes)],
            "feat": [f if f.layout == torch.strided else f.to_sparse_csr().values() for f in feats],
            "edge_weight": tensors_in(self.edge_weight),
        } | super().shared_data()

    def __deepcopy__(self, memo: dict[int, Any]) -> "NodeModel":
        for feat in tensors_in(self.feat):
            if feat.layout != torch.strided:
                memo[id(feat)] = feat.clone()  # torch cannot deep-copy a CSR tensor.
        twin = memo[id(self)] = copy.copy(self)
        twin.__dict__ = copy.deepcopy(self.__dict__, memo)
        return twin

    @property
    def _like(self) -> Tensor:
        """A tensor with the device and the dtype to compute in."""
        tensors = *self.gnn.parameters(), *tensors_in(self.feat), torch.empty(0)
        floats = (tensor for tensor in tensors[:-1] if tensor.is_floating_point())
        return next(floats, torch.empty(0, device=tensors[0].device))

    def _on_whole_graph(self, ntypes: list[Any]) -> list[Outputs]:
        like, feat = self._like, each(self._cast, self.feat)
        weight = each(lambda part: part.to(like), self.edge_weight)
        if self._counts is None:
            if isinstance(self.graph, Tensor | Graph):
                self.graph = self.graph.to(like.device)
            outputs = as_rows(self._call(self.graph, feat, weight), len(feat), "gnn", "nodes")
            return [outputs] * len(ntypes)
        result = call_typed(self.gnn, self.graph, each(Tensor.to_dense, feat), weight, like.device)
        by_type = result if isinstance(result, Mapping) else {self.ntype: result}
        if missing := [ntype for ntype in ntypes if ntype not in by_type]:
            raise ValueError(f"gnn returns no outputs for nodes of type {missing[0]!r}.")
        return [as_rows(by_type[t], self.count(t), "gnn", f"{t} nodes") for t in ntypes]

    def _on_blocks(self, batch: Batch) -> Outputs:
        feat = take_rows(self.feat, batch.input_nodes.to(self.feat.device))
        weights = None
        if self.edge_weight is not None:
            parts = batch.edge_weights(self.edge_weight, self._sparse_grad)
            weights = [part.to(self._like) for part in parts]
        blocks = batch.to(self._like.device).blocks
        outputs = self._call(blocks, self._cast(feat), weights)
        hint = " Does the sampler make one block a layer?"
        return as_rows(outputs, blocks[-1].n_dst, "gnn", "nodes", hint)

    def _picked(self, outputs: Outputs, rows: Tensor) -> Outputs:
        picked = each(lambda part: part[rows.to(part.device)], outputs)
        return picked if self._scale == 1 else picked * self._scale

    def _cast(self, feat: Tensor) -> Tensor:
        tables = (nn.Embedding, nn.EmbeddingBag)
        are_indices = not feat.is_floating_point() and any(
            isinstance(module, tables) for module in self.gnn.modules()
        )
        return feat.to(self._like.device, feat.dtype if are_indices else self._like.dtype)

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
