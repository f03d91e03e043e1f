"""A graph network in the form laplace-torch and BackPACK expect: samples in, outputs out."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.checks import check_choice, check_finite
from dgl_bayes_gsl.curvature.calling import Call, like_of
from dgl_bayes_gsl.curvature.id_model import IdModel, Outputs, as_rows, each, tensors_in
from dgl_bayes_gsl.curvature.id_model import eval_mode as eval_mode
from dgl_bayes_gsl.curvature.signature import signature_of
from dgl_bayes_gsl.curvature.stored_graph import stored_graph
from dgl_bayes_gsl.curvature.typed_calling import TypedCall
from dgl_bayes_gsl.curvature.weighing_trial import needs_weighing
from dgl_bayes_gsl.data import Graph, as_data, as_ids, given_or_own, list_edges, own_weight
from dgl_bayes_gsl.data.adapters.attributes import attributes_of
from dgl_bayes_gsl.data.batches import Batch, Sampler, check_sampler, sample_batch, weights_at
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

    Example:
        >>> import torch
        >>> from torch_geometric.nn import GCN
        >>> from dgl_bayes_gsl import NodeModel
        >>> graph, labels = torch.tensor([[0, 1, 2, 3], [2, 3, 0, 1]]), torch.tensor([0, 1, 0, 1])
        >>> nodes = NodeModel(GCN(2, 4, 2, out_channels=2), graph, torch.eye(2)[labels])
        >>> nodes(torch.tensor([0, 1, 3])).shape
        torch.Size([3, 2])

    Args:
        gnn: A DGL or PyG network, called as its ``forward`` is written; docs/networks.md lists the
            forms. It returns one row a node; ``(N,)`` counts as ``(N, 1)``. For the heteroscedastic
            likelihood it may return ``(mean, variance)``.
        graph: Any kind of graph, or None for the one that ``gnn`` stores.
        feat: ``(N, D)`` node features: a tensor, an array or a sparse matrix.
        edge_weight: One weight an edge. If ``gnn`` takes weights it gets these, or by default those
            that ``graph`` holds. Otherwise an edge of weight w counts as w parallel edges in its
            layers, and a layer for which that cannot be done is refused by name.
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
    #: How ``gnn`` is run, and the graph's edges unless it has types.
    call: Any
    edges: Graph | None = None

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
        if edge_weight is not None and self._needs_weighing():
            self.call = self.call.weighing()

    def _read(self, graph: Any, feat: Any, edge_weight: Any) -> tuple[Any, Any]:
        if self.ntype is not None or is_by_type(feat):
            raise ValueError("ntype, and feat as a dict, need a heterogeneous graph.")
        feat = as_data(feat, "feat")
        check_finite("feat", feat)
        if self.sampler is not None:
            check_sampler(self.sampler)
            if feat.layout != torch.strided:
                if feat.requires_grad:
                    raise ValueError("Under a sampler, sparse feat has no gradient. Detach it.")
                feat = feat.to_sparse_csr()
        if not isinstance(graph, Graph) and signature_of(self.gnn).form == "stored":
            graph = self._or_stored(graph, len(feat), edge_weight is not None)
        edges = list_edges(graph, len(feat), edge_weight)
        self.call = call = Call.of(self.gnn, graph, edges, self.sampler is not None)
        self.edges = edges.with_weight(edges.weight.detach())
        if edge_weight is None:
            if not call.takes_own_weights:
                return feat, None
            if own_weight(graph) is not None:
                edges = list_edges(graph, len(feat), given_or_own(graph, None))
        check_finite(edges.weight_source or "edge_weight", edges.weight)
        return feat, edges.weight if edges.is_weighted else None

    def _or_stored(self, graph: Any, n_nodes: int, has_weights: bool) -> Any:
        """``graph``, unless it only names the one that ``gnn`` stores."""
        if (stored := stored_graph(self.gnn, graph, n_nodes)) is None or graph is None:
            return stored.graph if stored else graph
        edges = list_edges(graph, n_nodes)
        if stored.lists(edges) and any(attributes_of(graph)):
            return graph
        if not stored.completes(edges):
            return graph
        if has_weights and not stored.lists(edges):
            raise ValueError(
                f"gnn stores the edges of graph as {stored.paths[0]}, but in another order or with "
                "more reverses or self-loops. Pass that graph, and a weight for each of its edges."
            )
        return stored.graph

    def _read_typed(self, graph: Any, feat: Any, edge_weight: Any) -> tuple[Any, Any]:
        if self.sampler is not None:
            raise ValueError("A sampler needs a homogeneous graph, but graph is heterogeneous.")
        typed, feat, edge_weight = read_typed(graph, feat, edge_weight)
        self.call, self._counts = TypedCall.of(self.gnn, typed), typed.n_nodes
        if self.ntype is None and len(self._counts) == 1:
            (self.ntype,) = self._counts
        self.count(self.ntype)
        return feat, edge_weight

    def _needs_weighing(self) -> bool:
        """Whether the weights must act on the messages of ``gnn``, for want of a use of its own."""
        return needs_weighing(self)

    @property
    def graph(self) -> Any:
        """The graph in the form that ``gnn`` gets."""
        return self.call.graph

    def count(self, ntype: str | None = None) -> int:
        """The number of nodes of this type, by default the model's own."""
        if self._counts is None:
            return len(self.feat)
        chosen: Any = ntype or self.ntype
        check_choice("graph is heterogeneous, so ntype", chosen, self._counts)
        return self._counts[chosen]

    def read_ids(self, ids: Any) -> Tensor:
        if torch._C._are_functorch_transforms_active() and getattr(ids, "shape", None) == (1,):
            return ids.long()  # Under vmap, its value cannot be looked at.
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
        call = Call.of(self.gnn, graph, edges, self.sampler is not None)
        twin.call = replace(call, weighs=self.call.weighs)
        twin.edges = edges.with_weight(edges.weight.detach())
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
        edges, counts = self.edges, self._counts or {}
        sizes = list(counts.values()) if edges is None else [edges.n_nodes, edges.n_edges]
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
    def like(self) -> Tensor:
        """A tensor with the device and the dtype to compute in."""
        return like_of(self.gnn, *tensors_in(self.feat))

    def _on_whole_graph(self, ntypes: list[Any]) -> list[Outputs]:
        like, feat = self.like, each(self._cast, self.feat)
        weight = each(lambda part: part.to(like), self.edge_weight)
        if self._counts is None:
            if isinstance(self.graph, Tensor | Graph):
                self.call = replace(self.call, graph=self.graph.to(like.device))
            outputs = as_rows(self._run(feat, weight), len(feat), "gnn", "nodes")
            return [outputs] * len(ntypes)
        result = self.call(self.gnn, each(Tensor.to_dense, feat), weight, like)
        by_type = result if isinstance(result, Mapping) else {self.ntype: result}
        if missing := [ntype for ntype in ntypes if ntype not in by_type]:
            raise ValueError(f"gnn returns no outputs for nodes of type {missing[0]!r}.")
        return [as_rows(by_type[t], self.count(t), "gnn", f"{t} nodes") for t in ntypes]

    def _on_blocks(self, batch: Batch) -> Outputs:
        feat = take_rows(self.feat, batch.input_nodes.to(self.feat.device))
        weights = None
        if self.edge_weight is not None:
            parts = batch.edge_weights(self.edge_weight, self._sparse_grad)
            weights = [part.to(self.like) for part in parts]
        blocks = batch.to(self.like.device).blocks
        if self.call.weighs and weights is not None:
            blocks = list(map(copy.copy, blocks))
            for block in blocks:
                block.weighted_whole = self.graph, self._weights_at
        outputs = self._run(self._cast(feat), weights, blocks)
        hint = " Does the sampler make one block a layer?"
        return as_rows(outputs, blocks[-1].n_dst, "gnn", "nodes", hint)

    def _weights_at(self, ids: Tensor) -> Tensor:
        return weights_at(self.edge_weight, ids, self._sparse_grad).to(self.like)

    def _picked(self, outputs: Outputs, rows: Tensor) -> Outputs:
        picked = each(lambda part: part[rows.to(part.device)], outputs)
        return picked if self._scale == 1 else picked * self._scale

    def _cast(self, feat: Tensor) -> Tensor:
        tables = (nn.Embedding, nn.EmbeddingBag)
        are_indices = not feat.is_floating_point() and any(
            isinstance(module, tables) for module in self.gnn.modules()
        )
        return feat.to(self.like.device, feat.dtype if are_indices else self.like.dtype)

    def _run(self, feat: Tensor, weight: Any, blocks: list[Any] | None = None) -> Tensor:
        if feat.layout == torch.strided:
            return self.call(self.gnn, feat, weight, blocks)
        if self._takes_sparse:
            try:
                return self.call(self.gnn, feat, weight, blocks)
            except RuntimeError as error:
                # torch has no one exception for an operation that lacks a sparse kernel.
                if not any(word in str(error).lower() for word in ("sparse", "memory format")):
                    raise
            self._takes_sparse = False
            if blocks is None:
                warnings.warn(
                    f"gnn cannot take sparse features, so all {tuple(feat.shape)} are made dense. "
                    "Start it with nn.Linear, or pass a sampler to expand one batch at a time.",
                    stacklevel=2,
                )
                feat = self.feat = feat.to_dense()
        return self.call(self.gnn, feat.to_dense(), weight, blocks)
