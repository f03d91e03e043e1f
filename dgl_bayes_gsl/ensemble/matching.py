"""Hold labels out as the unlabelled nodes are held out: by period, range, category or region."""

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold
from torch import Tensor

from dgl_bayes_gsl.features.columns import Categories
from dgl_bayes_gsl.features.dense import take_columns
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.ops.sparse import as_scipy

#: Two sets of nodes differ if something tells them apart with this ROC AUC, and by this many
#: standard errors.
LEAST_AUC, STANDARD_ERRORS = 0.7, 3.5
# A column separates them if it reaches this one.
_SEPARATING_AUC = 0.9
# How near a node is to the labels is their density after so many steps of a lazy random walk.
_STEPS = 4
# Regions of so many sizes are tried.
_N_SIZES = 4

Split = tuple[np.ndarray, np.ndarray]


def least_auc(n_first: int, n_second: int) -> float:
    """What tells two sets of these sizes apart. It is 1 or more if nothing could."""
    chance_error = ((1 / max(n_first, 1) + 1 / max(n_second, 1)) / 12) ** 0.5
    return max(LEAST_AUC, 0.5 + STANDARD_ERRORS * chance_error)


def separating_dates(features: Features, labelled: Tensor, unlabelled: Tensor) -> Tensor | None:
    """The labelled nodes' dates in a column that sets them apart, rising towards the others."""
    least = max(_SEPARATING_AUC, least_auc(len(labelled), len(unlabelled)))
    table = next(iter(features.encoder.tables.values()))
    for dates in table.dates(features.data.target.columns)[1].T if least < 1 else []:
        auc = _auc(dates[unlabelled], dates[labelled])
        if max(auc, 1 - auc) > least:
            return dates[labelled].double() * (1 if auc > 0.5 else -1)
    return None


def separating_numbers(features: Features, labelled: Tensor, unlabelled: Tensor) -> Tensor | None:
    """The same for any column of numbers, such as one that counts days."""
    least = max(_SEPARATING_AUC, least_auc(len(labelled), len(unlabelled)))
    for ranks in (dense.ranks for _, dense in features.groups()[:1] if least < 1):
        # The gap between mean ranks is the ROC AUC less a half, but for the ranks' scale.
        gaps = (ranks[unlabelled].mean(dim=0) - ranks[labelled].mean(dim=0)).nan_to_num()
        for column in gaps.abs().argsort(descending=True)[:1]:
            rising = ranks[:, column].double() * gaps[column].sign()
            if _auc(rising[unlabelled], rising[labelled]) > least:
                return rising[labelled]
    return None


def separating_categories(
    features: Features, labelled: Tensor, unlabelled: Tensor
) -> np.ndarray | None:
    """The labelled nodes' categories in a column where most others have one that no label has."""
    table, matrix = next(iter(features.encoder.tables.values())), features.data.target.columns
    least = least_auc(len(labelled), len(unlabelled))
    for column, places in zip(table.used, table.places, strict=True):
        if isinstance(column, Categories) and least < 1:
            flags = as_scipy(take_columns(matrix, torch.tensor(places)))
            codes = (flags @ np.arange(1.0, len(places) + 1)).astype(int)
            own, others = codes[labelled.numpy()], codes[unlabelled.numpy()]
            counts = np.bincount(own, minlength=codes.max() + 1)
            # A held-out label's category is unseen too, if no other label has it.
            excess = (counts[others] == 0).mean() - (counts[own] == 1).mean()
            if (1 + excess) / 2 > least and len(np.unique(own)) > 1:
                return own
    return None


def by_region(
    features: Features, labelled: Tensor, unlabelled: Tensor, random: list[Split], seed: int
) -> list[Split] | None:
    """Folds of whole regions, if ``random`` folds leave held-out nodes too near to the labels.

    The regions grow until a held-out node is as far from the remaining labels as an unlabelled node
    is from all. Spatial statistics calls this nearest-neighbour distance matching.
    """
    least = least_auc(len(labelled), len(unlabelled))
    if not features.has_graph or features.is_dated or least >= 1 or not random:
        return None

    def excess(splits: list[Split]) -> float:
        held_out, others = nearness(features, labelled, splits)
        return _auc(held_out[~held_out.isnan()], others[unlabelled]) - 0.5

    if excess(random) <= least - 0.5 or features.positions is None:
        return None
    places, plans = features.positions[labelled], [random]
    for n_regions in (len(random) * 2**power for power in range(_N_SIZES)):
        # A few leading eigenvectors draw large regions, and more draw small ones.
        leading = torch.nn.functional.normalize(places[:, : 2 * n_regions])
        if len(leading.unique(dim=0)) >= 2 * n_regions:
            regions = KMeans(n_regions, random_state=seed).fit_predict(leading.numpy())
            plans.append(list(GroupKFold(len(random)).split(regions, groups=regions)))
    best = min(plans, key=lambda plan: abs(excess(plan)))
    return None if best is random else best


def nearness(features: Features, labelled: Tensor, splits: list[Split]) -> tuple[Tensor, Tensor]:
    """Of each label to those that its fold trains on, or NaN; and of every node to all labels."""
    state = features.densities([*(labelled[train] for train, _ in splits), labelled], _STEPS)
    held_out = torch.full((len(labelled),), torch.nan)
    for column, (_, test) in zip(state.T, splits, strict=False):
        held_out[test] = column[labelled[test]]
    return held_out, state[:, -1]


def _auc(higher: Tensor, lower: Tensor) -> float:
    is_higher = np.arange(len(higher) + len(lower)) < len(higher)
    return float(roc_auc_score(is_higher, torch.cat([higher, lower]).numpy()))
