"""Ways around the page faults that large short-lived arrays cost.

The system hands such an array fresh pages each time. At a million nodes, that is a third of a fit.
"""

import dgl
import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_NUMPY_TYPES = {torch.float32: np.float32, torch.float64: np.float64}
_ends = WeakIdKeyDictionary()


def zeros(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """``like.new_zeros(shape)``. NumPy asks the system for huge pages, and torch does not."""
    if not like.is_cpu or like.dtype not in _NUMPY_TYPES:
        return like.new_zeros(shape)
    return torch.from_numpy(np.zeros(shape, _NUMPY_TYPES[like.dtype]))


def edge_ends(graph: dgl.DGLGraph) -> tuple[Tensor, Tensor]:
    """``graph.edges()``, for which DGL would list the edges' ids anew at every call."""
    # DGL replaces a graph's index, and never edits it, when nodes or edges come or go.
    if graph._graph not in _ends:
        with torch.inference_mode(False):  # Autograd refuses tensors made in that mode.
            _ends[graph._graph] = graph.edges()
    return _ends[graph._graph]
