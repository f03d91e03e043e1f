"""Arrays for the compiled loops, without needless copies or page faults.

A large short-lived array gets fresh pages from the system each time, which can cost more than the
arithmetic on it.
"""

import dgl
import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_ends = WeakIdKeyDictionary()


def as_array(tensor: Tensor) -> np.ndarray:
    """A contiguous array, which shares the tensor's memory if it can."""
    return tensor.contiguous().numpy(force=True)


def zeros(shape: tuple[int, ...], like: np.ndarray) -> Tensor:
    """Zeros on the CPU. NumPy asks the system for huge pages, and torch does not."""
    return torch.from_numpy(np.zeros(shape, like.dtype))


def edge_ends(graph: dgl.DGLGraph) -> tuple[Tensor, Tensor]:
    """``graph.edges()``, for which DGL would list the edges' ids anew at every call."""
    # DGL replaces a graph's index, and never edits it, when nodes or edges come or go.
    if graph._graph not in _ends:
        with torch.inference_mode(False):  # Autograd refuses tensors made in that mode.
            _ends[graph._graph] = graph.edges()
    return _ends[graph._graph]
