"""Turn features, labels and masks as users have them into clean tensors, or say what is wrong."""

import math
from typing import Any, NamedTuple

import scipy.sparse
import torch
from torch import Tensor


class Labelled(NamedTuple):
    """The nodes under one mask, in ascending order, and their labels."""

    ids: Tensor
    labels: Tensor


def check_range(name: str, value: float, low: float, high: float = math.inf) -> None:
    """Refuse an option outside ``[low, high]``."""
    if not (low <= value <= high and math.isfinite(value)):
        bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        raise ValueError(f"{name} must be {bounds}, not {value}.")


def check_positive(name: str, value: float) -> None:
    """Refuse an option that is zero, negative or not finite."""
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be positive, not {value}.")


def check_choice(name: str, value: object, choices: list[str]) -> None:
    """Refuse an option that is not one of ``choices``."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}.")


def check_count(name: str, value: int, low: int = 1) -> None:
    """Refuse an option that is not a whole number of at least ``low``."""
    if not hasattr(value, "__index__") or value < low:
        raise ValueError(f"{name} must be an integer of at least {low}, not {value!r}.")


def as_features(feat: Any, in_feats: int, like: Tensor) -> Tensor:
    """Dense, finite ``(N, in_feats)`` features with the dtype and device of ``like``."""
    if scipy.sparse.issparse(feat):
        feat = feat.toarray()
    feat = torch.as_tensor(feat).detach().to(like).to_dense()
    if feat.ndim != 2 or feat.shape[1] != in_feats:
        raise ValueError(
            f"feat must have shape (nodes, in_feats={in_feats}), not {tuple(feat.shape)}."
        )
    if len(feat) == 0:
        raise ValueError("feat has no rows: there must be at least one node.")
    if not torch.stack(feat.aminmax()).isfinite().all():
        node = int((~feat.isfinite()).any(dim=1).nonzero()[0])
        raise ValueError(f"feat is NaN or infinite at node {node}. Impute or drop such values.")
    return feat


def as_node_ids(mask: Any, n_nodes: int, name: str) -> Tensor:
    """The ascending ids of the nodes in ``mask``: one flag a node, or node ids."""
    mask = torch.as_tensor(mask)
    if mask.ndim == 2 and 1 in mask.shape:
        mask = mask.flatten()
    if mask.ndim != 1:
        raise ValueError(
            f"{name} has shape {tuple(mask.shape)}. If it holds several splits, pass one of them."
        )
    only_flags = bool(((mask == 0) | (mask == 1)).all())
    # Beyond two nodes, one 0 or 1 a node cannot be a list of distinct ids.
    if mask.dtype in (torch.bool, torch.uint8) or (only_flags and len(mask) == n_nodes > 2):
        if len(mask) != n_nodes:
            raise ValueError(f"{name} has {len(mask)} entries for {n_nodes} nodes.")
        mask = mask.nonzero().flatten()
    if len(mask) == 0:
        raise ValueError(f"{name} selects no node.")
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
    labels = torch.as_tensor(labels)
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
