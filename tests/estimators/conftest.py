"""Fits that many tests share, and must not change."""

import functools

import pytest

from tests.estimators import data
from tests.estimators.data import EDGES, FEAT, LINKS, NAMES, TABLE, TARGETS, TRAIN, estimator


@functools.cache
def _default_fit(kind):
    return data.as_it_ships(kind).fit(EDGES, FEAT, TARGETS[kind], TRAIN)


@pytest.fixture
def fitted():
    """From a kind of target to a fit in which every option and constant is the default."""
    return _default_fit


@pytest.fixture(scope="module")
def plain():
    return estimator().fit(EDGES, FEAT, data.CLASSES, TRAIN)


@pytest.fixture(scope="module")
def tabular():
    return estimator().fit(LINKS, TABLE, NAMES[TRAIN])
