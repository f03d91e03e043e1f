"""Node ids, targets and a ``NodeModel``'s data as users have them.

Unlike the learners' input, these keep their order, their repeats and their autograd graph.
"""

from typing import Any

import scipy.sparse
import torch
from torch import Tensor

from dgl_bayes_gsl.graph.features import from_scipy
from dgl_bayes_gsl.graph.inputs import as_node_ids, as_tensor


def is_mask(ids: Tensor, n_nodes: int) -> bool:
    """Whether these are flags. A 0 or a 1 for each of three or more nodes is no list of ids."""
    if ids.dtype in (torch.bool, torch.uint8):
        return True
    return ids.numel() == n_nodes > 2 and bool(((ids == 0) | (ids == 1)).all())


def as_ids(ids: Any, n_nodes: int) -> Tensor:
    """``(S,)`` int64 ids, from ids of any integer type or from a mask."""
    ids = as_tensor(ids, "ids")
    if ids.numel() == 0:
        return ids.flatten().long()
    if is_mask(ids, n_nodes):
        return as_node_ids(ids, n_nodes, "ids") if ids.any() else ids.new_zeros(0).long()
    if ids.is_floating_point() or ids.shape[1:] not in ((), (1,)):
        raise ValueError(
            "ids must be a list of integer node ids or a boolean mask, "
            f"not {ids.dtype} of shape {tuple(ids.shape)}."
        )
    low, high = map(int, ids.aminmax())
    if low < 0 or high >= n_nodes:
        raise ValueError(f"ids holds {low if low < 0 else high}, in a graph of {n_nodes} nodes.")
    return ids.flatten().long()


def as_targets(targets: Any, are_classes: bool) -> Tensor:
    """Finite targets. Class indices become ``(S,)`` int64; class probabilities stay as they are."""
    targets = as_data(targets, "targets")
    check_finite("targets", targets)
    if not are_classes or targets.shape[1:] not in ((), (1,)):
        return targets
    classes = targets.flatten().long()
    if (classes != targets.flatten()).any():
        raise ValueError("targets must be whole numbers to be classes. Is this a regression?")
    return classes


def as_data(values: Any, name: str) -> Tensor:
    """A tensor as it is, an array as a tensor, or a SciPy sparse matrix as CSR."""
    if isinstance(values, Tensor):
        return values
    if not scipy.sparse.issparse(values):
        return as_tensor(values, name)
    dtype = torch.float32 if values.dtype == "float32" else torch.float64
    return from_scipy(values, torch.empty(0, dtype=dtype))


def check_finite(name: str, tensor: Tensor) -> None:
    """Refuse NaN and infinity, and name the first row that holds one."""
    tensor = tensor.detach()
    if tensor.is_sparse:
        tensor = tensor.coalesce()
    values = tensor if tensor.layout == torch.strided else tensor.values()
    if not values.is_floating_point() or values.numel() == 0:
        return
    if torch.stack(values.aminmax()).isfinite().all():
        return
    entries = tensor.to_sparse().coalesce()
    row = int(entries.indices()[0][~entries.values().isfinite()][0])
    raise ValueError(f"{name} is NaN or infinite in row {row}. Impute or drop such values.")
