"""The same edges as a graph of DGL, PyG or SciPy. A library is imported only when it is used."""

from importlib.util import find_spec

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

LIBRARIES = {"dgl": "dgl", "pyg": "torch_geometric", "scipy": "scipy"}


def installed() -> list[str]:
    return [library for library, module in LIBRARIES.items() if find_spec(module)]


def make_graph(library: str, edges: Tensor, n_nodes: int):
    """The library's graph of these ``(2, E)`` sources and destinations."""
    if library not in installed():
        raise SystemExit(f"{LIBRARIES[library]} is not installed. Use --library {installed()[0]}.")
    if library == "dgl":
        import dgl

        return dgl.graph(tuple(edges), num_nodes=n_nodes)
    if library == "pyg":
        from torch_geometric.data import Data

        return Data(edge_index=edges, num_nodes=n_nodes)
    # A matrix's values are weights. As flags, those of a repeated edge do not add up.
    flags = np.ones(edges.shape[1], dtype=bool)
    return scipy.sparse.csr_array((flags, edges.numpy()), (n_nodes, n_nodes)).astype(np.float32)


def weighted_edges(library: str, learned) -> tuple[Tensor, Tensor, Tensor]:
    """Sources, destinations and weights of a learned graph, without its self-loops."""
    if library == "dgl":
        src, dst, weight = *learned.edges(), learned.edata["weight"]
    elif library == "pyg":
        src, dst, weight = *learned.edge_index, learned.edge_weight
    else:
        src, dst, weight = map(torch.as_tensor, scipy.sparse.find(learned))
    is_link = src != dst
    return src[is_link], dst[is_link], weight[is_link]
