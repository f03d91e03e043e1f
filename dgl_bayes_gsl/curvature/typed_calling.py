"""Run a user's network on a graph with several types of nodes or edges."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from dgl_bayes_gsl.curvature.calling import followed, needs_plain_torch, own_copy
from dgl_bayes_gsl.curvature.presenting import unrestricted
from dgl_bayes_gsl.curvature.signature import Signature, signature_of
from dgl_bayes_gsl.data import adapter
from dgl_bayes_gsl.data.typed import EdgeType, TypedGraph
from dgl_bayes_gsl.weighing.layers import weighing
from dgl_bayes_gsl.weighing.mode import Weighing


@dataclass(frozen=True, eq=False)
class TypedCall:
    """As ``Call``, with features and weights by type. ``edges`` has each type's ``(2, E)`` ends."""

    signature: Signature
    graph: Any
    edges: dict[EdgeType, Tensor]
    weighs: bool = False

    @classmethod
    def of(cls, gnn: nn.Module, graph: TypedGraph) -> "TypedCall":
        signature, origin = signature_of(gnn), graph.origin
        if signature.form == "edge_index":
            return cls(signature, graph.edges, graph.edges)
        library = "torch_geometric" if hasattr(origin, "edge_stores") else "dgl"
        is_foreign = "feat" not in signature.order and signature.library not in (library, None)
        if isinstance(origin, Mapping) or is_foreign:
            raise TypeError(
                f"gnn cannot take a {type(origin).__name__}. Pass the graph that it was written "
                "for, or call its second parameter edge_index_dict."
            )
        return cls(signature, unrestricted(origin), graph.edges)

    def __call__(self, gnn: nn.Module, feat: Any, weight: Any, like: Tensor) -> Any:
        if isinstance(self.graph, dict):
            graph: Any = {key: ends.to(like.device) for key, ends in self.graph.items()}
        else:
            graph = own_copy(self.graph, like.device)
        signature, named, weighs = self.signature, {}, self.weighs and weight is not None
        if weight is not None and not weighs and signature.weight_keyword:
            named[signature.weight_keyword] = weight
        elif weight is not None and not weighs and hasattr(graph, "edge_stores"):
            graph.set_value_dict("edge_weight", self.by_edge_type(weight))
        if "feat" not in signature.order and feat is not None and not isinstance(graph, dict):
            _put_features(graph, feat)
        with ExitStack() as stack:
            if weighs or needs_plain_torch(graph):
                mode = stack.enter_context(weighing(gnn))
                counts = self.by_edge_type(weight) if weighs else {}
                graph = self._followed(mode, graph, counts, like)
            return gnn(*({"graph": graph, "feat": feat}[role] for role in signature.order), **named)

    def by_edge_type(self, weight: Any) -> dict[EdgeType, Tensor]:
        """From one tensor, or from a dict by edge type or by relation."""
        if not isinstance(weight, Mapping):
            return dict.fromkeys(self.edges, weight)
        found = {key: weight.get(key, weight.get(key[1])) for key in self.edges}
        return {key: part for key, part in found.items() if part is not None}

    def weighing(self) -> "TypedCall":
        return replace(self, weighs=True)

    def where(self, kept: dict[EdgeType, Tensor]) -> "TypedCall":
        """On the edges under these masks."""
        kept = {key: ends[0] >= 0 for key, ends in self.edges.items()} | kept
        edges = {key: ends[:, kept[key]] for key, ends in self.edges.items()}
        if isinstance(self.graph, dict):
            return replace(self, graph=edges, edges=edges)
        named = {"relabel_nodes": False} if hasattr(self.graph, "ntypes") else {}
        return replace(self, graph=self.graph.edge_subgraph(kept, **named), edges=edges)

    def _followed(self, mode: Weighing, graph: Any, weights: Any, like: Tensor) -> Any:
        weights = {key: like.new_ones(ends.shape[1]) for key, ends in self.edges.items()} | weights
        if hasattr(graph, "ntypes"):
            return adapter("dgl_stand_in").stand_in(graph, weights)
        given = graph if isinstance(graph, dict) else graph.edge_index_dict
        ends = {key: followed(mode, given[key], weights[key], like) for key in given}
        return ends if isinstance(graph, dict) else graph.set_value_dict("edge_index", ends)


def _put_features(graph: Any, feat: Any) -> None:
    is_dgl = hasattr(graph, "ntypes")
    ntypes = graph.ntypes if is_dgl else graph.node_types
    for ntype, values in (feat if isinstance(feat, dict) else {ntypes[0]: feat}).items():
        if is_dgl:
            graph.nodes[ntype].data["feat"] = values
        else:
            graph[ntype].x = values
