"""Turn features, labels and masks as users have them into clean tensors, or say what is wrong."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dgl_bayes_gsl.graph.features import from_scipy, to_scipy


class Labelled(NamedTuple):
    """The nodes under one mask, in ascending order, and their labels."""

    ids: Tensor
    labels: Tensor


def check_range(name: str, value: float, low: float, high: float = math.inf) -> None:
    """Refuse an option outside ``[low, high]``."""
    if not (_is_number(value) and low <= value <= high):
        bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        raise ValueError(f"{name} must be {bounds}, not {value!r}.")


def check_positive(name: str, value: float) -> None:
    """Refuse an option that is zero, negative or not finite."""
    if not (_is_number(value) and value > 0):
        raise ValueError(f"{name} must be positive, not {value!r}.")


def check_choice(name: str, value: object, choices: list[str]) -> None:
    """Refuse an option that is not one of ``choices``."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}.")


def check_count(name: str, value: int, low: int = 1) -> None:
    """Refuse an option that is not a whole number of at least ``low``."""
    if not hasattr(value, "__index__") or value < low:
        raise ValueError(f"{name} must be an integer of at least {low}, not {value!r}.")


def check_callback(callback: object) -> None:
    """Refuse a callback that could only fail after the first epoch."""
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of an epoch's record, not {callback!r}.")


def as_tensor(value: Any, name: str) -> Tensor:
    """A tensor of real numbers without a gradient, from a tensor or whatever NumPy reads."""
    if not isinstance(value, Tensor):
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise TypeError(
                f"{name} must be a tensor or an array of real numbers, "
                f"not {getattr(value, 'dtype', type(value).__name__)}."
            )
        # torch takes neither read-only nor reversed arrays, and hardly any wide unsigned ones.
        dtype = np.int64 if array.dtype.kind == "u" and array.itemsize > 1 else None
        value = torch.from_numpy(np.require(array, dtype, ["C", "W"]))
    if value.is_complex():
        raise TypeError(f"{name} must hold real numbers, not {value.dtype}.")
    return value.detach()


def as_features(feat: Any, in_feats: int, like: Tensor) -> Tensor:
    """Finite ``(N, in_feats)`` features with the dtype and device of ``like``.

    Sparse features, of SciPy or in any layout of torch, come back as a CSR tensor.
    """
    if not scipy.sparse.issparse(feat):
        feat = as_tensor(feat, "feat")
    if feat.ndim != 2 or feat.shape[1] != in_feats:
        raise ValueError(
            f"feat must have shape (nodes, in_feats={in_feats}), not {tuple(feat.shape)}."
        )
    if feat.shape[0] == 0:
        raise ValueError("feat has no rows: there must be at least one node.")
    if isinstance(feat, Tensor) and feat.dense_dim() > 0:
        feat = values = feat.to_dense().to(like.device, like.dtype).contiguous()
    else:
        feat = from_scipy(_as_scipy(feat), like)
        values = feat.values()
    if values.numel() and not torch.stack(values.aminmax()).isfinite().all():
        first = int((~values.isfinite()).nonzero()[0, 0])
        node = int((feat.crow_indices() <= first).sum()) - 1 if feat.is_sparse_csr else first
        raise ValueError(
            f"feat is NaN or infinite in {like.dtype} at node {node}. Impute or drop such values."
        )
    return feat


def _as_scipy(feat: Any) -> Any:
    if not isinstance(feat, Tensor):
        return feat
    if feat.is_sparse_csr:
        return to_scipy(feat.double())
    entries = feat.to_sparse_coo().double().cpu().coalesce()
    return scipy.sparse.coo_array((entries.values().numpy(), entries.indices().numpy()), feat.shape)


def _is_number(value: Any) -> bool:
    try:
        return math.isfinite(value)
    except TypeError:
        return False


def as_node_ids(mask: Any, n_nodes: int, name: str) -> Tensor:
    """The ascending ids of the nodes in ``mask``: one flag a node, or node ids."""
    mask = as_tensor(mask, name)
    if mask.ndim == 2 and 1 in mask.shape:
        mask = mask.flatten()
    if mask.ndim != 1:
        raise ValueError(
            f"{name} has shape {tuple(mask.shape)}. If it holds several splits, pass one of them."
        )
    only_flags = bool(((mask == 0) | (mask == 1)).all())
    # More than two zeros and ones cannot be a list of distinct ids.
    if mask.dtype in (torch.bool, torch.uint8) or (only_flags and len(mask) > 2):
        if len(mask) != n_nodes:
            raise ValueError(
                f"{name} has {len(mask)} entries for {n_nodes} nodes. "
                "Pass one flag a node, or int64 node ids."
            )
        mask = mask.nonzero().flatten()
    if len(mask) == 0:
        raise ValueError(f"{name} selects no node. It needs at least one labelled node.")
    if mask.is_floating_point() or mask.min() < 0 or mask.max() >= n_nodes:
        raise ValueError(f"{name} must be a boolean mask or integer node ids below {n_nodes}.")
    return mask.long().unique()


def as_split(train_mask: Any, val_mask: Any | None, n_nodes: int) -> tuple[Tensor, Tensor | None]:
    """The training ids and, if there are any, the validation ids."""
    train_ids = as_node_ids(train_mask, n_nodes, "train_mask")
    if val_mask is None:
        return train_ids, None
    val_ids = as_node_ids(val_mask, n_nodes, "val_mask")
    if shared := int(torch.isin(val_ids, train_ids).sum()):
        raise ValueError(f"train_mask and val_mask share {shared} nodes. Make them disjoint.")
    return train_ids, val_ids


def class_labels_at(labels: Any, ids: Tensor, n_nodes: int, n_classes: int) -> Labelled:
    """The class of each node in ``ids``. Labels elsewhere may be anything, NaN included."""
    labels = as_tensor(labels, "labels")
    if labels.shape not in ((n_nodes,), (n_nodes, 1)):
        raise ValueError(
            f"labels must hold one class for each of {n_nodes} nodes, "
            f"not have shape {tuple(labels.shape)}."
        )
    chosen = labels.flatten()[ids.to(labels.device)]
    classes = chosen.long()
    invalid = (classes != chosen) | (classes < 0) | (classes >= n_classes)
    if invalid.any():
        first = int(invalid.nonzero()[0])
        raise ValueError(
            f"labels is {chosen[first].item()} at node {int(ids[first])}, which is under a mask. "
            f"Classes must be integers from 0 to n_classes - 1 = {n_classes - 1}."
        )
    return Labelled(ids, classes.to(ids.device))
