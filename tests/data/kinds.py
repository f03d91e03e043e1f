"""One small weighted graph in every kind, and how each kind holds a learned graph."""

from typing import Any, NamedTuple

import dgl
import networkx as nx
import numpy as np
import scipy.sparse
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data

N, IN, OUT = 15, 6, 3
_random = np.random.default_rng(0)
LABELS, TRAIN = torch.arange(N) % OUT, torch.arange(N) < 9
FEAT = torch.tensor(_random.normal(size=(N, IN))).float() + 2 * torch.eye(IN)[LABELS]
# Directed and in no order, with one self-loop. The last node has no edge.
_pairs = _random.permutation([(i, j) for i in range(N - 1) for j in range(i)])[:30].tolist()
EDGES = [(*pair[:: (-1) ** n], 1 + n / 8) for n, pair in enumerate([*_pairs, [4, 4]])]
SRC, DST, WEIGHT = map(torch.tensor, zip(*EDGES, strict=True))
KEYS = [f"node {n}" for n in _random.permutation(N)]


class Kind(NamedTuple):
    """What the user passes, and the ``(source, destination, weight)`` list that it stands for."""

    graph: Any
    edge_weight: Any
    edges: list

    def as_dgl(self):
        src, dst, weight = map(torch.tensor, zip(*self.edges, strict=True))
        return Kind(dgl.graph((src, dst), num_nodes=N), weight.float(), self.edges)


def listed(graph):
    return Kind(graph, WEIGHT.clone(), EDGES)


def matrix(kind, order=sorted):
    ends = SRC.numpy().copy(), DST.numpy().copy()
    return Kind(kind(scipy.sparse.coo_array((WEIGHT.numpy(), ends), (N, N))), None, order(EDGES))


def by_column(edges):
    return sorted(edges, key=lambda edge: edge[1::-1])


def repeated_entries():
    parts = (WEIGHT.repeat(2) / 2).numpy(), (SRC.repeat(2).numpy(), DST.repeat(2).numpy())
    return Kind(scipy.sparse.coo_array(parts, (N, N)), None, sorted(EDGES))


def networkx_graph(kind, keys=KEYS, weights="named"):
    graph = kind()
    graph.add_nodes_from(keys, colour="red")
    repeats = [(i, j, 9 - w) for i, j, w in EDGES[:3]] if graph.is_multigraph() else []
    for i, j, weight in EDGES + repeats:
        graph.add_edge(keys[i], keys[j], strength=weight, weight=-1)
    edges = [
        (keys.index(u), keys.index(v), w) for u, v, w in graph.to_directed().edges(data="strength")
    ]
    given = {
        "named": "strength",
        "one way": [w for *_, w in graph.edges(data="strength")],
        "both ways": np.array([w for *_, w in edges]),
    }
    return Kind(graph, given[weights], edges)


def networkx_view():
    graph, *rest = networkx_graph(nx.DiGraph)
    graph.add_edge("spare", KEYS[0])
    return Kind(nx.subgraph_view(graph, filter_node=lambda key: key != "spare"), *rest)


def dgl_graph():
    return dgl.graph((SRC, DST), num_nodes=N)


def edge_index():
    return torch.stack([SRC, DST])


def sparse_tensor():
    adj_t = torch.sparse_coo_tensor(edge_index().flip(0), torch.ones(len(EDGES)), (N, N))
    return Kind(adj_t, torch.tensor([w for *_, w in by_column(EDGES)]), by_column(EDGES))


KINDS = {
    "dgl int32": lambda: listed(dgl_graph().int()),
    "dgl csc": lambda: listed(dgl_graph().formats("csc")),
    "dgl csr": lambda: listed(dgl_graph().formats("csr")),
    "dgl csr and csc": lambda: listed(dgl_graph().formats("csc").formats(["csr", "csc"])),
    "pyg": lambda: listed(Data(-FEAT, edge_index(), y=LABELS, edge_weight=WEIGHT.flip(0))),
    "pyg of edges alone": lambda: listed(Data(edge_index=edge_index())),
    "pyg EdgeIndex": lambda: listed(EdgeIndex(edge_index(), sparse_size=(N, N))),
    "tensor": lambda: listed(edge_index().int()),
    "array": lambda: Kind(edge_index().numpy().astype("uint16"), WEIGHT.numpy().copy(), EDGES),
    "adj_t": sparse_tensor,
    "coo_array": lambda: matrix(scipy.sparse.coo_array, list),
    "coo with repeats": repeated_entries,
    "csr_matrix": lambda: matrix(scipy.sparse.csr_matrix),
    "csc_array": lambda: matrix(scipy.sparse.csc_array, by_column),
    "lil_matrix": lambda: matrix(scipy.sparse.lil_matrix),
    "dok_array": lambda: matrix(scipy.sparse.dok_array),
    "bsr_array": lambda: matrix(scipy.sparse.bsr_array),
    "flags and weights": lambda: listed(matrix(scipy.sparse.coo_array).graph != 0)._replace(
        edge_weight=[w for *_, w in sorted(EDGES)], edges=sorted(EDGES)
    ),
    "DiGraph": lambda: networkx_graph(nx.DiGraph, list(range(2 * N, N, -1))),
    "Graph": lambda: networkx_graph(nx.Graph),
    "Graph, weights both ways": lambda: networkx_graph(nx.Graph, weights="both ways"),
    "MultiGraph": lambda: networkx_graph(nx.MultiGraph, weights="one way"),
    "numbered": lambda: networkx_graph(nx.MultiGraph, list(range(N))),
    "MultiDiGraph": lambda: networkx_graph(nx.MultiDiGraph),
    "view": networkx_view,
}


def contents(graph):
    """A copy of all that a graph holds."""
    if isinstance(graph, dgl.DGLGraph):
        return repr([graph.formats("coo").edges(), graph.ndata, graph.edata])
    if isinstance(graph, nx.Graph):
        return repr([graph.nodes(data=True), graph.edges(data=True)])
    if scipy.sparse.issparse(graph):
        return graph.nnz, graph.tocoo().row.tolist(), graph.tocoo().data.tolist()
    return repr(graph.to_dict() if isinstance(graph, Data) else graph)


def learned_parts(graph):
    """Dense weights and ``observed``, from where docs/api.md says that they are."""
    if scipy.sparse.issparse(graph):
        return [torch.tensor(graph.toarray())]
    if getattr(graph, "is_sparse", False):
        return [graph.to_dense().T]
    if isinstance(graph, nx.Graph):
        return [
            torch.tensor(nx.to_numpy_array(graph, weight=name)).float()
            for name in ("weight", "observed")
        ]
    if isinstance(graph, dgl.DGLGraph):
        ends, parts = graph.edges(), (graph.edata["weight"], graph.edata["observed"])
    else:
        ends, parts = getattr(graph, "edge_index", graph), (graph.edge_weight, graph.observed)
    size = int(ends[0].max()) + 1
    return [torch.zeros(size, size).index_put(tuple(ends), p.float(), True) for p in parts]
