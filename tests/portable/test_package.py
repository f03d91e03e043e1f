"""The package in a new process: its import, and where Numba's cache goes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dgl_bayes_gsl

# Its loop lies in ops/masks.py, and calls a helper in ops/noise.py.
DRAW = """
import os, torch
from dgl_bayes_gsl.ops import compiled, masks

assert masks.__file__.startswith(os.getcwd())
arguments = torch.tensor(0.5), torch.ones(8), 1.0, 7
fast = masks.draw_mask(*arguments)
compiled.COMPILED_DTYPES = ()
assert fast.allclose(masks.draw_mask(*arguments))
print(fast)
"""


@pytest.fixture
def package(tmp_path):
    source, ignore = Path(dgl_bayes_gsl.__file__).parent, shutil.ignore_patterns("__pycache__")
    return shutil.copytree(source, tmp_path / source.name, ignore=ignore)


def run(code, package, **changes):
    """What ``code`` prints beside this copy of the package. It must neither fail nor warn."""
    unset = "NUMBA_CACHE_DIR", "DGLBACKEND"
    environment = {name: v for name, v in os.environ.items() if name not in unset} | changes
    command = sys.executable, "-c", "import gc; gc.disable()\n" + code  # Imports run faster.
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=package.parent, env=environment
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_import_is_quiet_and_lazy(package):
    code = """
import sys
import dgl_bayes_gsl

assert "torch" not in sys.modules and "LAG" in dir(dgl_bayes_gsl)
from dgl_bayes_gsl import LAG

slow = "backpack dgl faiss laplace matplotlib networkx pyro sklearn torch_geometric"
print(dgl_bayes_gsl.__version__, *sys.modules.keys() & slow.split())
"""
    assert run(code, package).split() == [dgl_bayes_gsl.__version__]


def test_runs_where_nothing_can_be_written(package, tmp_path):
    # Permissions do not bind root, but nobody can make a folder where a file lies.
    for folder in [package, *filter(Path.is_dir, package.rglob("*"))]:
        (folder / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    code = """
from dgl_bayes_gsl import LAG
from dgl_bayes_gsl.data import adapter_for

adapter_for(None)  # This imports DGL, if it is installed.
"""
    before = set(tmp_path.rglob("*"))
    printed = run(DRAW + code, package, HOME=str(home), XDG_CACHE_HOME=str(home / ".cache"))
    assert len(printed.splitlines()) == 1
    assert set(tmp_path.rglob("*")) == before


def test_a_cached_loop_follows_a_change_to_its_helper_in_another_file(package):
    before, helper = run(DRAW, package), package / "ops" / "noise.py"
    assert list(package.glob("ops/__pycache__/masks._draw*.nbi"))
    helper.write_text(helper.read_text().replace("0xED5AD4BB", "0x1D5AD4BB"))
    assert run(DRAW, package) != before
