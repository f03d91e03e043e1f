"""Seeds for every test. Without DGL, only the tests in ``portable/`` are collected."""

import gc
import os
import random
from importlib.util import find_spec
from pathlib import Path

import pytest

# On tensors this small, more threads only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

HAS_DGL = find_spec("dgl") is not None
if not HAS_DGL:
    collect_ignore = [p.name for p in Path(__file__).parent.iterdir() if p.name != "portable"]


def _seed():
    # These read the number of threads when they are first imported.
    import numpy as np
    import torch

    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    if HAS_DGL:
        import dgl

        # ``rand_graph`` and every sampler draw from a generator of DGL's own.
        dgl.seed(0)


@pytest.fixture(autouse=True)
def _seeded():
    """A test draws the same numbers, whichever tests its process has run before."""
    _seed()


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef):
    """A shared fixture is made before ``_seeded`` runs, for whichever test asks first."""
    if fixturedef.scope != "function":
        _seed()


def pytest_collectstart(collector):
    """A module may draw its constants as it is imported."""
    if isinstance(collector, pytest.Module):
        _seed()


def pytest_collection_finish():
    """Every full garbage collection would otherwise walk all that the libraries have imported."""
    gc.freeze()
