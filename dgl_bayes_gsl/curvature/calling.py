"""Run a user's network on a graph, with weights that it takes or that reach its messages."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import scipy
import torch
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.presenting import own_matrix, present
from dgl_bayes_gsl.curvature.signature import Signature, graph_layers, signature_of
from dgl_bayes_gsl.curvature.stored_graph import StoredGraph, stored_graph
from dgl_bayes_gsl.data import Graph, adapter
from dgl_bayes_gsl.data.adapters import library_of
from dgl_bayes_gsl.weighing.layers import changed, weighing
from dgl_bayes_gsl.weighing.mode import Weighing

# Where DGL's networks look for their features.
_FEATURE_FIELDS = "feat", "features", "x", "h"


def takes_edges(gnn: nn.Module) -> bool:
    """Whether it is one of the package's networks, which take its weighted graph or blocks."""
    return getattr(gnn, "takes_edges", False)


@dataclass(frozen=True, eq=False)
class Call:
    """A network's way of being called, and all that it gets beside features and weights.

    Attributes:
        graph: In the form that it takes.
        named: Its further arguments, such as the edges' types.
        weighs: Whether weights act on its messages, rather than being handed to it.
        are_masks: Whether such weights are chances that the edges are there.
        is_transposed: Whether an adjacency has a row for each destination, so that it multiplies
            the nodes' states. A SciPy matrix is passed as it is.
        stored: What ``graph`` replaces in the network during a call.
        matrix: The user's sparse ``adj_t``, which it gets unless there are other weights.
    """

    signature: Signature | None
    graph: Any
    named: dict[str, Tensor] = field(default_factory=dict)
    weighs: bool = False
    are_masks: bool = False
    is_transposed: bool = True
    stored: StoredGraph | None = None
    matrix: Tensor | None = None

    @classmethod
    def of(cls, gnn: nn.Module, graph: Any, edges: Graph, is_sampled: bool = False) -> "Call":
        """On ``edges``, which are those of the user's ``graph`` or were made from them."""
        if takes_edges(gnn):  # The weights come with each call.
            return cls(None, edges.with_weight(edges.weight.detach()))
        signature = signature_of(gnn)
        stores = signature.form == "stored"
        stored = stored_graph(gnn, edges.origin, edges.n_nodes) if stores else None
        is_as_given = scipy.sparse.issparse(edges.origin) and not signature.names_transpose
        is_of_pyg = signature.form == "edge_index" and signature.library == "torch_geometric"
        return cls(
            signature,
            *present(gnn, signature, graph, edges, stored, is_sampled),
            is_transposed=not is_as_given,
            stored=stored,
            matrix=own_matrix(graph) if is_of_pyg else None,
        )

    @property
    def takes_own_weights(self) -> bool:
        """Whether the network has a place for the weights that a graph holds."""
        if (signature := self.signature) is None:
            return True
        is_alone = signature.order == ("graph",) and signature.form == "graph"
        has_parameter = signature.weight is not None and self.matrix is None
        return is_alone or has_parameter or signature.form == "adjacency"

    def __call__(
        self, gnn: nn.Module, feat: Tensor, weight: Any, blocks: list[Any] | None = None
    ) -> Any:
        """The outputs on the graph, or on its ``blocks`` with a list of their weights."""
        if self.signature is None:
            return gnn(_weighted(self.graph.to(feat.device), blocks, weight), feat)
        try:
            return self._run(self.signature, gnn, feat, weight, blocks)
        except (AttributeError, TypeError, RuntimeError, IndexError) as error:
            arguments = [self.signature.form if a == "graph" else a for a in self.signature.order]
            error.add_note(
                f"gnn was called as gnn({', '.join([*arguments, *self.named])}), going by the "
                "names of its parameters. If it takes anything else, wrap it in a module whose "
                "forward takes (graph, feat) or (x, edge_index)."
            )
            raise

    def weighing(self, are_masks: bool = False) -> "Call":
        return replace(self, weighs=True, are_masks=are_masks)

    def _run(
        self, signature: Signature, gnn: nn.Module, feat: Tensor, weight: Any, blocks: Any
    ) -> Any:
        like = like_of(gnn, feat)
        if blocks is None:
            graphs, weights = [own_copy(self.graph, feat.device)], [weight]
        else:
            weights = weight or [None] * len(blocks)
            graphs = [block.with_weight(w) for block, w in zip(blocks, weights, strict=True)]
        handed, counts = weights, [None] * len(graphs)
        if self.weighs:  # A network that insists on weights gets some that change nothing.
            handed, counts = [_ones(graph, like) for graph in graphs], weights
        if signature.weight is None:
            graphs = list(map(_holding_weight, graphs, handed))
        with ExitStack() as stack:
            if counts[0] is not None or needs_plain_torch(graphs[0]):
                mode = stack.enter_context(weighing(gnn, self.are_masks))
                graphs = [followed(mode, g, w, like) for g, w in zip(graphs, counts, strict=True)]
            if "feat" not in signature.order:
                _put_features(graphs[0], feat)
            if blocks is not None:
                stack.enter_context(_running_every_layer(gnn, len(blocks)))
            elif signature.form == "blocks":  # A whole graph serves as each layer's block.
                n_layers = max(1, len(list(graph_layers(gnn))))
                graphs, handed = graphs * n_layers, handed * n_layers
            elif self.stored:
                places = (path.rpartition(".") for path in self.stored.paths)
                swaps = [(gnn.get_submodule(layer), name, graphs[0]) for layer, _, name in places]
                stack.enter_context(changed(swaps))
            is_list = blocks is not None or signature.form == "blocks"
            weight = None if handed[0] is None else handed if is_list else handed[0]
            return self._apply(signature, gnn, graphs if is_list else graphs[0], feat, weight)

    def _apply(
        self, signature: Signature, gnn: nn.Module, graph: Any, feat: Tensor, weight: Any
    ) -> Any:
        like = like_of(gnn, feat)
        named = {name: _cast(values, like) for name, values in self.named.items()}
        is_handed = weight is not None and (signature.needs_weight or not self.weighs)
        if is_handed and signature.weight_keyword:
            named[signature.weight_keyword] = weight
        elif self.matrix is not None and weight is None:
            graph = self.matrix.to(like)
        elif signature.form == "adjacency":
            weight = _ones(graph, like) if weight is None else weight
            graph = _matrix(graph, weight, len(feat), self.is_transposed)
        return gnn(*({"graph": graph, "feat": feat}[role] for role in signature.order), **named)


def like_of(gnn: nn.Module, *feats: Tensor) -> Tensor:
    """A tensor with the device and the dtype to compute in."""
    tensors = *gnn.parameters(), *feats, torch.empty(0)
    floats = (tensor for tensor in tensors[:-1] if tensor.is_floating_point())
    some = next(floats, torch.empty(0, device=tensors[0].device))
    return torch.empty(0, dtype=some.dtype, device=some.device)


def needs_plain_torch(graph: Any) -> bool:
    """Whether this is DGL's graph, whose kernels do not run under ``torch.func``."""
    return hasattr(graph, "ntypes") and torch._C._are_functorch_transforms_active()


def followed(mode: Weighing, graph: Any, weight: Tensor | None, like: Tensor) -> Any:
    """``graph``, or a block, such that within ``mode`` each edge counts by its weight, or once."""
    if isinstance(graph, Tensor):
        assert weight is not None
        return mode.follows(graph, mode.number(weight))
    if not hasattr(graph, "ndata"):
        ends = followed(mode, graph.edge_index, weight, like)
        return copy.copy(graph).update(
            {key: ends for key in ("edge_index", "adj_t") if key in graph}
        )
    count = _ones(graph, like) if weight is None else weight.flatten()
    degrees = None
    if hasattr(graph, "whole_degrees") and graph.is_block:
        count, degrees = count * graph.as_edges().weight.to(count), graph.whole_degrees
    return adapter("dgl_stand_in").stand_in(graph, {graph.canonical_etypes[0]: count}, degrees)


def _weighted(graph: Graph, blocks: list[Any] | None, weight: Any) -> Any:
    if weight is None:
        return blocks or graph
    if blocks is None:
        return graph.with_weight(weight)
    return [b.with_weight(b.weight * part) for b, part in zip(blocks, weight, strict=True)]


def own_copy(graph: Any, device: torch.device) -> Any:
    """A network may write on its graph."""
    if library := library_of(graph):
        graph = library.local_copy(graph)
    return graph.to(device)


def _ones(graph: Any, like: Tensor) -> Tensor:
    """One for each edge."""
    ends = getattr(graph, "edge_index", graph)
    return like.new_ones(ends.shape[1] if isinstance(ends, Tensor) else graph.num_edges())


def _cast(values: Tensor, like: Tensor) -> Tensor:
    return values.to(like) if values.is_floating_point() else values.to(like.device)


def _holding_weight(graph: Any, weight: Tensor | None) -> Any:
    if weight is not None and hasattr(graph, "edata"):
        graph.edata["weight"] = weight
    elif weight is not None and hasattr(graph, "edge_stores"):
        graph.edge_weight = weight
    return graph


def _put_features(graph: Any, feat: Tensor) -> None:
    """In the field that held the graph's own features, or else wherever a network may look."""
    if hasattr(graph, "edge_stores"):
        graph.x = feat
    elif hasattr(graph, "srcdata") and feat.numel():
        graph.srcdata.update(dict.fromkeys(_feature_fields(graph.srcdata, feat), feat))


def _feature_fields(table: Any, feat: Tensor) -> list[str]:
    alike = [name for name, values in table.items() if values.shape == feat.shape]
    if not alike:
        return [name for name in _FEATURE_FIELDS if name not in table or name == "feat"]
    usual = [name for name in _FEATURE_FIELDS if name in alike]
    if usual or len(alike) == 1:
        return (usual or alike)[:1]
    if same := [name for name in alike if table[name].to(feat).equal(feat)]:
        return same
    raise ValueError(
        f"feat could replace any of graph's node data {alike}. Put it into the right one yourself."
    )


def _matrix(ends: Tensor, weight: Tensor, n_nodes: int, is_transposed: bool) -> Tensor:
    values, size = weight.flatten(), (n_nodes, n_nodes)
    ends = ends.flip(0) if is_transposed else ends
    return torch.sparse_coo_tensor(ends, values, size, check_invariants=False).coalesce()


@contextmanager
def _running_every_layer(gnn: nn.Module, n_blocks: int) -> Iterator[None]:
    """``zip(layers, blocks)`` stops early in silence, and hidden units then pass for classes."""
    layers, ran = dict(graph_layers(gnn)), set()
    with ExitStack() as hooks:
        for name, layer in layers.items() if len(layers) > n_blocks else ():
            hooks.enter_context(layer.register_forward_pre_hook(lambda *_, n=name: ran.add(n)))
        yield
    for name in layers:
        parent, _, place = name.rpartition(".")
        if name not in ran and place == str(n_blocks) and f"{parent}.{n_blocks - 1}" in ran:
            raise ValueError(
                f"The sampler makes {n_blocks} blocks, so {name} of gnn never ran. Give it one "
                "fan-out for each layer."
            )
