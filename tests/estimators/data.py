"""A small planted graph, as arrays and as tables."""

from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd

from dgl_bayes_gsl import NodeClassifier, NodeRegressor
from dgl_bayes_gsl.ensemble.members import learners

N, C = 90, 3


class Planted(NamedTuple):
    edges: np.ndarray
    feat: np.ndarray
    classes: np.ndarray


def planted(seed=0, n=N):
    """Neighbours share a class, but for one in ten. The features tell less."""
    random = np.random.default_rng(seed)
    classes = random.permutation(n) % C
    src = np.arange(n).repeat(3)
    wanted = np.where(random.random(len(src)) < 0.9, classes[src], (classes[src] + 1) % C)
    dst = [random.choice(np.flatnonzero(classes == own)) for own in wanted]
    feat = 1.5 * np.eye(5)[classes] + random.normal(size=(n, 5))
    edges = np.unique([src, dst], axis=1)
    return Planted(edges, feat.astype(np.float32), classes)


EDGES, FEAT, CLASSES = planted()
TRAIN = np.arange(N) % 2 == 0
FLAGS = np.stack([CLASSES == 0, CLASSES < 2], axis=1).astype(int)
VALUES = 1000 + 10 * (CLASSES + 0.3 * np.random.default_rng(1).normal(size=N))
TARGETS = {"classes": CLASSES, "labels": FLAGS, "values": VALUES}

KEYS = pd.Index([f"n{7 * row % N:02}" for row in range(N)], name="id")
LINKS = pd.DataFrame({"from": KEYS[EDGES[0]], "to": KEYS[EDGES[1]]})
TABLE = pd.DataFrame(FEAT, KEYS, list("abcde"))
NAMES = pd.Series(np.array(["ant", "bee", "cat"])[CLASSES], KEYS)


def as_it_ships(kind="classes", members=None, **options):
    cls = NodeRegressor if kind == "values" else NodeClassifier
    return cls(members, **{"random_state": 0, "progress": False} | options)


def estimator(kind="classes", members=("process",), **options):
    """A quick one, for tests of what does not depend on the members or the folds."""
    return as_it_ships(kind, members, **{"cv": 3} | options)


def shuffled(table, seed=0):
    return table.sample(frac=1, random_state=seed)


@contextmanager
def few_epochs(epochs=8):
    """For tests that need the learners to be there, but not to be good."""
    with (
        mock.patch.dict(
            learners._GRAPH, epochs=epochs, cut_off=epochs, update_every=1 + epochs // 4
        ),
        mock.patch.dict(learners._LAG, epochs=epochs),
        mock.patch.dict(learners._DEPTH, epochs=epochs),
    ):
        yield


def watched(owner, name):
    return mock.patch.object(owner, name, wraps=getattr(owner, name))


def answers(model, graph, feat):
    """Everything that a fitted estimator can say, as arrays."""
    if isinstance(model, NodeRegressor):
        own = [*model.predict(graph, feat, return_std=True), model.predict_interval(graph, feat)]
    else:
        own = [ask(graph, feat) for ask in (model.predict, model.predict_proba, model.predict_set)]
    shared = [*model.uncertainty(graph, feat), model.next_to_label(graph, feat, 4)]
    parts = [
        *own,
        *shared,
        *model.doubtful_labels(),
        model.held_out_predictions(),
        model.report()._repr_html_(),
    ]
    return [np.asarray(part) for part in parts]


def assert_same(found, expected):
    for first, second in zip(found, expected, strict=True):
        np.testing.assert_array_equal(first, second)
