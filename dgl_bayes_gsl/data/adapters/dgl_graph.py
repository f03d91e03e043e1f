"""DGL's graphs. Their ``edata["weight"]`` holds strengths, and the other ``edata`` columns."""

import copy
import os
from typing import Any

# Without this, DGL's first import prints a notice and writes to the home folder.
os.environ.setdefault("DGLBACKEND", "pytorch")

import dgl
import torch
from torch import Tensor

from dgl_bayes_gsl.data.adapters import Listed
from dgl_bayes_gsl.data.graph import Graph


def read(graph: dgl.DGLGraph, edge_weight: Any) -> Listed:
    if graph.is_block:
        raise ValueError("graph is a sampled block. Pass the whole graph.")
    if not graph.is_homogeneous:
        raise ValueError("graph is heterogeneous. Convert it with dgl.to_homogeneous.")
    # DGL fills in its batch sizes on first use, which another thread could see half done.
    graph = copy.copy(graph)
    parts = graph.batch_num_nodes() if graph.batch_size > 1 else None
    src, dst = unrestricted(graph).edges()
    return Listed(src, dst, graph.num_nodes(), edge_weight, parts)


def unrestricted(graph: dgl.DGLGraph) -> dgl.DGLGraph:
    """DGL neither lists nor samples the edges of a graph that may hold only some formats."""
    is_free = sum(map(len, graph.formats().values())) == 3
    return graph if is_free else graph.formats(["coo", "csr", "csc"])


def write(graph: Graph, observed: Tensor | None = None) -> dgl.DGLGraph:
    result = dgl.graph((graph.src, graph.dst), num_nodes=graph.n_nodes)
    if observed is not None:
        result.edata.update(weight=graph.weight, observed=observed)
        if graph.parts is not None:
            result.set_batch_num_nodes(graph.parts)
            result.set_batch_num_edges(
                graph.part_of(graph.src).bincount(minlength=len(graph.parts))
            )
    return result


def own_weight(graph: dgl.DGLGraph) -> Tensor | None:
    return graph.edata.get("weight") if graph.is_homogeneous else None


def edge_columns(graph: dgl.DGLGraph, key: Any = None) -> dict[str, Tensor]:
    """The edges' data, less DGL's own ids and the masks of a split."""
    if key is None and (graph.is_block or not graph.is_homogeneous):
        return {}
    return {
        name: values
        for name, values in (graph.edata if key is None else graph.edges[key].data).items()
        if name == dgl.ETYPE or not (name.startswith("_") or name.endswith("mask"))
    }


def node_features(graph: dgl.DGLGraph) -> dict[str, Tensor]:
    stores = {name: graph.nodes[name].data for name in graph.ntypes}
    return {name: store["feat"] for name, store in stores.items() if "feat" in store}


def attributes(graph: dgl.DGLGraph, key: Any) -> dict[str, Tensor]:
    """All that it holds about one type of node or edge."""
    return dict((graph.edges if isinstance(key, tuple) else graph.nodes)[key].data)


def weight_source(graph: dgl.DGLGraph) -> str:
    return 'graph.edata["weight"]'


def local_copy(graph: dgl.DGLGraph) -> dgl.DGLGraph:
    """For a network, which may write on it."""
    return graph.local_var()


def contents(graph: dgl.DGLGraph) -> list[Any]:
    return [graph._graph, own_weight(graph)]


def is_typed(graph: dgl.DGLGraph) -> bool:
    return not (graph.is_block or graph.is_homogeneous)


def read_typed(graph: dgl.DGLGraph) -> tuple[dict[str, int], dict[Any, Tensor]]:
    graph = unrestricted(graph)
    edges = {key: torch.stack(graph.edges(etype=key)).long() for key in graph.canonical_etypes}
    return {ntype: graph.num_nodes(ntype) for ntype in graph.ntypes}, edges


def batch(graphs: list[dgl.DGLGraph], like: Tensor) -> dgl.DGLGraph:
    """One graph, on the device of ``like`` and with real values in its dtype."""
    joined = dgl.batch(graphs).to(like.device)
    tables = [joined.nodes[ntype].data for ntype in joined.ntypes]
    for table in tables + [joined.edges[key].data for key in joined.canonical_etypes]:
        table.update({key: v.to(like) for key, v in table.items() if v.is_floating_point()})
    return joined


def unbatch(graph: dgl.DGLGraph) -> list[dgl.DGLGraph]:
    return dgl.unbatch(graph)
