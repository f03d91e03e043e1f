"""Which nodes are labelled, and with what."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.checks import as_tensor
from dgl_bayes_gsl.likelihoods import Likelihood
from dgl_bayes_gsl.randomness import generator

_MASK_OR_IDS = "Pass a boolean mask with one flag a node, or integer node ids."


class Labelled(NamedTuple):
    """The nodes under one mask, in ascending order, their labels, and weights of mean 1."""

    ids: Tensor
    labels: Tensor
    weight: Tensor

    def where(self, rows: Tensor | slice) -> "Labelled":
        return Labelled(*(part[rows] for part in self))

    def some(self, count: int) -> "Labelled":
        """All of them, or a fixed random choice of ``count``."""
        chosen = torch.randperm(len(self.ids), generator=torch.Generator().manual_seed(1))
        return self.where(chosen[:count].sort().values)

    def log_likelihood(self, likelihood: Likelihood, outputs: Tensor) -> Tensor:
        """Of all the labels, given their nodes' outputs."""
        return (likelihood.log_prob(outputs, self.labels) * self.weight).sum()


class Targets(NamedTuple):
    """The labels of one fit, on a graph of ``n_nodes``."""

    train: Labelled
    validation: Labelled | None
    n_nodes: int

    def known(self) -> Labelled:
        """Every label, the training labels first."""
        parts = (part for part in (self.train, self.validation) if part is not None)
        return Labelled(*map(torch.cat, zip(*parts, strict=True)))

    def unlabelled(self) -> Tensor:
        """The nodes under neither mask."""
        known = self.known().ids
        everyone = torch.arange(self.n_nodes).to(known)
        return everyone[~torch.isin(everyone, known)]

    def some_unlabelled(self, count: int) -> Tensor:
        """Nodes outside the training set, or any if there is none."""
        everyone = torch.randperm(self.n_nodes, generator=generator()).to(self.train.ids)
        unlabelled = everyone[~torch.isin(everyone, self.train.ids)]
        return (unlabelled if len(unlabelled) else everyone)[:count]


def read_labels(labels: Any, ids: Tensor, n_nodes: int, likelihood: Likelihood) -> Labelled:
    """The labels at ``ids``, on the device of ``likelihood``."""
    labels, ids = (part.to(likelihood.scale.device) for part in (as_tensor(labels, "labels"), ids))
    return Labelled(ids, likelihood.read(labels, ids, n_nodes), likelihood.scale.new_ones(len(ids)))


def check_not_one_hot(labels: Tensor, ids: Tensor) -> None:
    """Refuse rows that could mean one class a node as well as several labels."""
    if (labels[ids.to(labels.device)].sum(dim=1) == 1).all():
        raise ValueError(
            "labels is one-hot. Pass labels.argmax(dim=1) for one class a node, or make the "
            'model with likelihood="multilabel".'
        )


def is_mask(ids: Tensor, n_nodes: int) -> bool:
    """Whether these are flags. A 0 or a 1 for each of three or more nodes is no list of ids."""
    if ids.dtype in (torch.bool, torch.uint8):
        return True
    return ids.numel() == n_nodes > 2 and bool(((ids == 0) | (ids == 1)).all())


def as_ids(ids: Any, n_nodes: int, name: str = "ids", of: str = "nodes") -> Tensor:
    """``(S,)`` int64 ids, from a mask or from ids of any integer type, with their repeats."""
    ids = as_tensor(ids, name)
    if ids.ndim > 1 and ids.numel() not in ids.shape:
        raise ValueError(
            f"{name} has shape {tuple(ids.shape)}. If it holds several splits, pass one of them."
        )
    ids = ids.flatten()
    if is_mask(ids, n_nodes):
        if len(ids) != n_nodes:
            raise ValueError(f"{name} has {len(ids)} entries for {n_nodes} {of}. {_MASK_OR_IDS}")
        return ids.nonzero().flatten()
    return as_indices(ids, n_nodes, name, of)


def as_indices(ids: Tensor, n_nodes: int, name: str, of: str = "nodes") -> Tensor:
    """``(S,)`` ids that are known to be no mask, as int64."""
    if len(ids) and (ids.is_floating_point() or ids.dtype == torch.bool):
        raise ValueError(f"{name} must be whole numbers, not {ids.dtype}. {_MASK_OR_IDS}")
    if len(unknown := ids[(ids < 0) | (ids >= n_nodes)]):
        raise ValueError(f"{name} holds {int(unknown[0])}, but there are {n_nodes} {of}.")
    return ids.long()


def as_node_ids(mask: Any, n_nodes: int, name: str) -> Tensor:
    """The distinct, ascending ids of the labelled nodes in ``mask``."""
    mask = as_tensor(mask, name)
    ids = as_ids(mask.bool() if is_mask(mask, mask.numel()) else mask, n_nodes, name)
    if len(ids) == n_nodes and 2 * len(ids.unique()) < n_nodes:
        raise ValueError(
            f"{name} has an entry for each node, but they are not flags. If they code the split, "
            f"pass a comparison such as codes == {int(ids.min())}."
        )
    if len(ids) == 0:
        raise ValueError(f"{name} selects no node. It needs at least one labelled node.")
    return ids.unique()


def as_split(train_mask: Any, val_mask: Any | None, n_nodes: int) -> tuple[Tensor, Tensor | None]:
    """The training ids and, if there are any, the validation ids."""
    train_ids = as_node_ids(train_mask, n_nodes, "train_mask")
    if val_mask is None:
        return train_ids, None
    val_ids = as_node_ids(val_mask, n_nodes, "val_mask")
    if shared := int(torch.isin(val_ids, train_ids).sum()):
        raise ValueError(f"train_mask and val_mask share {shared} nodes. Make them disjoint.")
    return train_ids, val_ids
