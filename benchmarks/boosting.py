"""The baseline for real tables: LightGBM on an analyst's features and on nearby labels."""

from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from scipy.stats import skew

from benchmarks.table_features import Features, Walk, mean_along
from benchmarks.table_sets import TableSet

LABEL_FOLDS, BOOSTING_FOLDS = 10, 5
MOST_ROUNDS, PATIENCE = 1000, 20
SETTINGS = {
    "num_leaves": 15,
    "feature_fraction": 0.25,
    "learning_rate": 0.05,
    "min_data_in_leaf": 10,
    "lambda_l2": 3,
    "max_bin": 31,
    "force_col_wise": True,
    "verbose": -1,
}


def predict(
    data: TableSet, features: Features, labels: pd.Series, seed: int
) -> pd.Series | pd.DataFrame:
    """Return each key's value or class probabilities, as the mean of five early-stopped folds."""
    keys = data.truth.index
    train = keys.get_indexer(labels.index)
    if data.task == "classes":
        target, classes = pd.factorize(labels, sort=True)
        objective, coded = _class_objective(len(classes)), np.eye(len(classes))[target]
        coded = coded[:, 1:] if len(classes) == 2 else coded
    else:
        target = labels.to_numpy(float)
        is_skewed = target.min() > 0 and skew(target) > 1
        objective = {"objective": "gamma" if is_skewed else "l2"}
        coded = (np.log(target) if is_skewed else target)[:, None]

    # Dealing out the sorted labels gives every fold its share of a rare class.
    order = np.lexsort((np.random.default_rng(seed).random(len(target)), target))
    places = np.argsort(order)
    means = [label_means(walk, train, coded, places % LABEL_FOLDS) for walk in features.walks]
    # The constant column lets LightGBM fit a table that has no columns of its own.
    matrix = np.hstack([features.matrix, *means, np.zeros((len(keys), 1))], dtype=np.float32)

    settings = SETTINGS | objective | {"seed": seed}
    folds = places % BOOSTING_FOLDS
    boosters = [_boost(matrix[train], target, folds == fold, settings) for fold in np.unique(folds)]
    outputs = np.mean([booster.predict(matrix) for booster in boosters], axis=0)
    if data.task == "values":
        return pd.Series(outputs, keys)
    return pd.DataFrame(
        np.c_[1 - outputs, outputs] if outputs.ndim == 1 else outputs, keys, classes
    )


def label_means(walk: Walk, train: np.ndarray, coded: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Average the labels along ``walk``. A training row sees the labels of other folds only."""

    def means_of(is_seen: np.ndarray) -> np.ndarray:
        values = np.full((walk[0].shape[0], coded.shape[1]), np.nan, np.float32)
        values[train[is_seen]] = coded[is_seen]
        return mean_along(walk, values)

    means = means_of(np.ones(len(train), bool))
    for fold in np.unique(folds):
        hidden = train[folds == fold]
        means[hidden] = means_of(folds != fold)[hidden]
    return means


def _class_objective(n_classes: int) -> dict[str, Any]:
    if n_classes == 2:
        return {"objective": "binary"}
    # Every round grows a tree for each class, so longer steps keep the time within reason.
    return {"objective": "multiclass", "num_class": n_classes, "learning_rate": 0.1}


def _boost(
    matrix: np.ndarray, target: np.ndarray, is_held_out: np.ndarray, settings: dict[str, Any]
) -> lightgbm.Booster:
    fitted = lightgbm.Dataset(matrix[~is_held_out], target[~is_held_out])
    held_out = fitted.create_valid(matrix[is_held_out], target[is_held_out])
    stop = lightgbm.early_stopping(PATIENCE, verbose=False)
    return lightgbm.train(settings, fitted, MOST_ROUNDS, [held_out], callbacks=[stop])
