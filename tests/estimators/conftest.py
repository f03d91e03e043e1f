import functools

import pytest

from tests.estimators import data
from tests.estimators.data import EDGES, FEAT, LINKS, NAMES, TABLE, TARGETS, TRAIN, estimator


@functools.cache
def _default_fit(kind):
    with data.few_epochs():
        return estimator(kind, None).fit(EDGES, FEAT, TARGETS[kind], TRAIN)


@pytest.fixture(scope="session")
def fitted():
    """From a kind of target to the default members' fit on arrays. Tests must not change it."""
    return _default_fit


@pytest.fixture(scope="session")
def plain():
    return estimator().fit(EDGES, FEAT, data.CLASSES, TRAIN)


@pytest.fixture(scope="session")
def tabular():
    return estimator().fit(LINKS, TABLE, NAMES[TRAIN])
