"""Fits that many tests share, and must not change."""

import functools
from unittest import mock

import pytest

from dgl_bayes_gsl.estimators import unlike
from dgl_bayes_gsl.estimators.members import forest
from tests.estimators import data
from tests.estimators.data import EDGES, FEAT, LINKS, NAMES, TABLE, TARGETS, TRAIN, estimator


@pytest.fixture(scope="module", autouse=True)
def _few_trees_and_kernels():
    """On so few nodes, making them would take most of the time."""
    with (
        mock.patch.object(unlike, "_N_TREES", 20),
        mock.patch.object(forest, "_N_TREES", 30),
        mock.patch("dgl_bayes_gsl.gp.model._N_FOLDS", 2),
        mock.patch("dgl_bayes_gsl.estimators.mistakes._LEAST_LABELS", 200),
    ):
        yield


@functools.cache
def _default_fit(kind):
    with data.few_epochs():
        return estimator(kind, None).fit(EDGES, FEAT, TARGETS[kind], TRAIN)


@pytest.fixture
def fitted():
    """From a kind of target to the fit of the default members."""
    return _default_fit


@pytest.fixture(scope="module")
def plain():
    return estimator().fit(EDGES, FEAT, data.CLASSES, TRAIN)


@pytest.fixture(scope="module")
def tabular():
    return estimator().fit(LINKS, TABLE, NAMES[TRAIN])
