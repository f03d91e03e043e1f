"""Without DGL, only the tests in ``portable/`` are collected."""

from importlib.util import find_spec
from pathlib import Path

if find_spec("dgl") is None:
    collect_ignore = [p.name for p in Path(__file__).parent.iterdir() if p.name != "portable"]
