"""Without DGL, only the tests in ``portable/`` are collected."""

import os
from importlib.util import find_spec
from pathlib import Path

# On tensors this small, more threads only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

if find_spec("dgl") is None:
    collect_ignore = [p.name for p in Path(__file__).parent.iterdir() if p.name != "portable"]
