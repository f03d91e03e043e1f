"""A graph in the form that a user's network takes, with the further arguments that it asks for."""

from inspect import Parameter
from typing import Any

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.signature import Signature
from dgl_bayes_gsl.curvature.stored_graph import StoredGraph
from dgl_bayes_gsl.data import Graph, adapter, adapter_for, list_edges
from dgl_bayes_gsl.data.adapters import library_of
from dgl_bayes_gsl.data.adapters.attributes import Attributes, attributes_of

#: Where DGL's graphs and PyG's hold their weights.
WEIGHT_FIELDS = "weight", "edge_weight"
# Names that stand for one another, between a network's parameters and a graph's edge data.
# An optional parameter takes only the first kind, as the others may be a coincidence.
_SYNONYMS = (
    ("edge_type", "edge_types", "etype", "etypes", "rel_type", "_TYPE"),
    ("edge_attr", "edge_feat", "edge_feats", "edge_features", "efeat", "efeats", "e", "feat"),
    ("edge_norm", "norm"),
)


def present(
    gnn: nn.Module,
    signature: Signature,
    graph: Any,
    edges: Graph,
    stored: StoredGraph | None,
    is_sampled: bool,
) -> tuple[Any, dict[str, Tensor]]:
    """The graph and the named arguments for these ``edges``.

    They are those of the user's ``graph``, or else others between the nodes of their ``origin``.
    """
    source, kind = edges.origin, _kind(signature, edges, stored, is_sampled)
    found, is_listed = attributes_of(source), graph is not None and graph is source
    if stored and stored.graph is not source and stored.edges.n_nodes == edges.n_nodes:
        kept, is_listed = attributes_of(stored.graph), False  # It fills in what graph lacks.
        if not found.of_edges:
            source, found = stored.graph, found._replace(of_edges=kept.of_edges)
        found = found._replace(of_nodes=kept.of_nodes | found.of_nodes)
    if graph is None or graph is not source:
        of_edges = {k: v for k, v in found.of_edges.items() if k not in WEIGHT_FIELDS}
        found = found._replace(of_edges=of_edges)
        if of_edges:
            found = found.on(edges, list_edges(source, edges.n_nodes))
    named = _named(gnn, signature, found)
    if is_sampled:
        adapter("dgl_blocks").check_network(gnn)
        if named:
            raise ValueError(f"Blocks have no {next(iter(named))} for gnn. Pass no sampler.")
    # Weights cannot follow the edges into a sparse adj_t, but PyG's layers take an edge_index too.
    has_adj_t = getattr(source, "edge_index", ()) is None
    if is_listed and kind is library_of(graph) and not (has_adj_t and edges.is_weighted):
        return unrestricted(graph), named
    written = edges.derived(kind.__name__, lambda: kind.write(edges))
    if isinstance(written, Tensor):
        return written, named
    written = found.write(kind.local_copy(written))
    if has_adj_t and hasattr(written, "edge_index"):
        written.adj_t = written.edge_index
    return written, named


def unrestricted(graph: Any) -> Any:
    """The rules list a graph's edges, which DGL refuses if it may hold only some formats."""
    return getattr(library_of(graph), "unrestricted", lambda graph: graph)(graph)


def own_matrix(graph: Any) -> Tensor | None:
    """The user's sparse ``adj_t``, if PyG's layers may read it otherwise than its edges.

    They heed its values, and add self-loops to those that it has. Edges are faster to compute with.
    """
    matrix = getattr(graph, "adj_t", None) if getattr(graph, "edge_index", ()) is None else graph
    if not isinstance(matrix, Tensor) or matrix.layout == torch.strided:
        return None
    entries = matrix.to_sparse_coo().coalesce()
    return matrix if torch.eq(*entries.indices()).any() or entries.values().ne(1).any() else None


def _kind(signature: Signature, edges: Graph, stored: StoredGraph | None, is_sampled: bool) -> Any:
    """The adapter that writes what the network takes."""
    form, given = signature.form, library_of(edges.origin)
    if is_sampled and form not in ("graph", "blocks"):
        takes = "stores its graph" if form == "stored" else "takes an edge_index"
        raise ValueError(f"A sampler makes DGL's blocks, but gnn {takes}.")
    if stored:
        return adapter_for(stored.graph)
    if form in ("edge_index", "adjacency", "stored"):
        return adapter("edge_index")
    if is_sampled or form == "blocks":
        return adapter("dgl_graph")
    if "feat" in signature.order:
        return given or adapter("dgl_graph")
    by_library = {"dgl": "dgl_graph", "torch_geometric": "pyg_data"}.get(signature.library or "")
    return adapter(by_library) if by_library else given or adapter("pyg_data")


def _named(gnn: nn.Module, signature: Signature, found: Attributes) -> dict[str, Tensor]:
    """What the graph has for the network's further parameters."""
    named = {}
    for parameter in signature.others:
        name, is_needed = parameter.name, parameter.default is Parameter.empty
        is_wanted = is_needed or (parameter.default is None and _is_read(gnn, name))
        if name == signature.weight or not is_wanted:
            continue
        groups = _SYNONYMS if is_needed else _SYNONYMS[:1]
        names = [name, *(other for group in groups if name in group for other in group)]
        values = [found.of_edges[other] for other in names if other in found.of_edges]
        values += [found.of_nodes[name]] if is_needed and name in found.of_nodes else []
        if values:
            named[name] = values[0]
        elif is_needed:
            raise TypeError(
                f"gnn takes {name}, which graph does not hold. Give a DGL graph edata[{name!r}] or "
                f"ndata[{name!r}], or give a PyG Data the attribute {name}."
            )
    return named


def _is_read(gnn: nn.Module, name: str) -> bool:
    """PyG's ready-made networks take edge attributes even if no layer has room for them."""
    widths = [layer.edge_dim for layer in gnn.modules() if hasattr(layer, "edge_dim")]
    has_room = name != "edge_attr" or not widths or any(widths)
    return has_room and getattr(gnn, f"supports_{name}", True)
