"""The one plan of folds, which serves every member, the stack and the report."""

import numbers
import warnings
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from sklearn.model_selection import GroupKFold, StratifiedKFold, check_cv
from torch import Tensor

from dgl_bayes_gsl.ensemble.matching import (
    by_region,
    separating_categories,
    separating_dates,
    separating_numbers,
)
from dgl_bayes_gsl.ensemble.members.base import N_FOLDS, Task
from dgl_bayes_gsl.likelihoods import Checkable


class Fold(NamedTuple):
    """Places among the training labels: those to fit to, and those to predict."""

    train: Tensor
    test: Tensor


class Plan(NamedTuple):
    """The folds, and what they hold out together."""

    folds: list[Fold]
    kind: Literal["random", "given", "period", "range", "category", "region"]


def check_cv_option(cv: Any) -> None:
    is_count = isinstance(cv, numbers.Integral) and int(cv) > 1
    is_splitter = not isinstance(cv, str) and (hasattr(cv, "split") or isinstance(cv, Iterable))
    if not (cv is None or is_count or is_splitter):
        raise ValueError(f"cv must be None, a number of folds from 2 up or a splitter, not {cv!r}.")


def plan_folds(cv: Any, task: Task, groups: np.ndarray | None, unlabelled: Tensor) -> Plan:
    """Folds of the training labels, none of which is held out twice.

    A splitter gets the labels in the order of their rows. A number of folds keeps ``groups``
    together, or else holds labels out as the ``unlabelled`` nodes are held out.
    """
    features, (ids, labels, _) = task.features, task.train
    if cv is not None and not isinstance(cv, numbers.Integral):
        rows, flat = np.arange(len(labels))[:, None], labels.squeeze(-1).numpy()
        return Plan(_folds(check_cv(cv).split(rows, flat, groups), labels), "given")
    n_folds, time, sides = (
        int(cv or N_FOLDS),
        features.data.target.time,
        (features, ids, unlabelled),
    )
    if groups is not None and time is None:
        return Plan(_folds(_by_group(groups, n_folds), labels), "given")
    dates = separating_dates(*sides) if time is None else time[ids]
    if dates is not None and (forward := _forward(dates, n_folds)):
        return Plan(
            _folds(forward if groups is None else _apart(forward, groups), labels), "period"
        )
    if (categories := separating_categories(*sides) if groups is None else groups) is not None:
        return Plan(_folds(_by_group(categories, n_folds), labels), "category")
    if (rising := separating_numbers(*sides)) is not None and (
        forward := _forward(rising, n_folds)
    ):
        return Plan(_folds(forward, labels), "range")
    random = _stratified(labels, task.likelihood, n_folds, task.seed)
    regions = by_region(features, ids, unlabelled, random, task.seed)
    return Plan(_folds(regions or random, labels), "region" if regions else "random")


def _folds(splits: Iterable[Any], labels: Tensor) -> list[Fold]:
    folds, is_held_out = [], torch.zeros(len(labels), dtype=torch.bool)
    for parts in splits:
        if max(np.max(part, initial=0) for part in parts) >= len(labels):
            raise ValueError(f"cv must split the {len(labels)} training labels, and not all nodes.")
        train, test = (torch.tensor(np.arange(len(labels))[part]) for part in parts)
        if torch.isin(test, train).any():
            raise ValueError("cv has a fold that trains on labels that it also holds out.")
        if len(train) and len(test := test[~is_held_out[test]]):
            folds.append(Fold(train, test))
            is_held_out[test] = True
    return folds


def share_labels_evenly(folds: list[Fold], n_labels: int) -> bool:
    """Whether the folds' models together know every label, and each of them most."""
    if len(folds) < 2 or any(2 * len(fold.train) < n_labels for fold in folds):
        return False
    return len(torch.cat([fold.train for fold in folds]).unique()) == n_labels


def _stratified(labels: Tensor, likelihood: Checkable, n_folds: int, seed: int) -> list[Any]:
    strata = likelihood.strata(labels, n_folds).numpy()
    spare, everyone = np.flatnonzero(strata >= 0), np.arange(len(labels))
    if len(spare) == 0:
        return []
    n_folds = min(n_folds, np.bincount(strata[spare]).max())
    with warnings.catch_warnings():  # A class may well have fewer labels than there are folds.
        warnings.filterwarnings("ignore", "The (least populated class|number of unique classes)")
        splits = [
            *StratifiedKFold(n_folds, shuffle=True, random_state=seed).split(spare, strata[spare])
        ]
    return [(np.delete(everyone, spare[test]), spare[test]) for _, test in splits]


def _by_group(groups: np.ndarray, n_folds: int) -> Any:
    if (count := len(np.unique(groups))) < 2:
        raise ValueError("groups puts all labels in one group, so none can be held out.")
    return GroupKFold(min(n_folds, count)).split(groups, groups=groups)


def _apart(splits: list[Any], groups: np.ndarray) -> list[Any]:
    """No fold trains on a group that it holds out."""
    splits = [(train[~np.isin(groups[train], groups[test])], test) for train, test in splits]
    if not any(len(train) for train, _ in splits):
        raise ValueError(
            "Each of the groups has labels in every period, so pass groups or time, not both."
        )
    return splits


def _forward(time: Tensor, n_folds: int) -> list[Any]:
    """Each period in the later half is predicted from those before it. No date is split."""
    dates = time.nan_to_num(-torch.inf).numpy()
    starts = np.unique(np.quantile(dates, np.linspace(0.5, 1, n_folds + 1)[:-1], method="higher"))
    if len(starts := starts[starts > dates.min()]) == 0:
        starts = np.unique(dates)[1:][:1]
    periods = zip(starts, [*starts[1:], np.inf], strict=False)
    return [
        (np.flatnonzero(dates < start), np.flatnonzero((dates >= start) & (dates < stop)))
        for start, stop in periods
    ][::-1]
