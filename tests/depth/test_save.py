"""Saved models, in this process and in a new one."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from dgl_bayes_gsl import DepthGNN
from tests.depth import reference
from tests.depth.reference import scrambled, tiny

ROOT = Path(__file__).parents[2]

NEW_PROCESS = """
import contextlib, io, logging, os, pickle, random, sys, warnings

# What the dependencies do on import is theirs.
with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
    import numba, numpy, pyro, scipy.optimize, scipy.sparse.linalg, torch

def global_state():
    return (
        random.getstate(), pickle.dumps(numpy.random.get_state()), torch.get_rng_state().tolist(),
        torch.get_default_dtype(), torch.get_num_threads(), torch.is_grad_enabled(), numpy.geterr(),
        dict(os.environ), list(warnings.filters), list(logging.root.handlers), logging.root.level,
        list(pyro.get_param_store()), pyro.settings.get(),
    )

before = global_state()
print("start", flush=True), print("start", file=sys.stderr, flush=True)
from dgl_bayes_gsl import DepthGNN
assert global_state() == before
torch.save(DepthGNN.load(sys.argv[1]).predict(*torch.load(sys.argv[2])), sys.argv[3])
"""


def test_a_new_process_imports_quietly_and_predicts_the_same(tmp_path):
    model, problem = scrambled().float(), tiny()
    model.fit(*problem, ~problem.train, epochs=3, progress=False)
    model.save(tmp_path / "model")
    inputs = torch.stack(problem.graph.edges()), problem.feat
    torch.save(inputs, tmp_path / "inputs")
    files = [tmp_path / name for name in ("model", "inputs", "probs")]
    command = [sys.executable, "-c", NEW_PROCESS, *files]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.stderr.endswith("start\n"), result.stderr
    assert result.stdout.endswith("start\n")
    assert torch.equal(torch.load(tmp_path / "probs"), model.predict(*inputs))


@pytest.mark.parametrize(
    "options", [{"hop": "convolution", "kernel": None}, {"truncation": np.int64(2)}]
)
def test_options_dtype_and_label_kind_come_back(options, tmp_path):
    model, problem = scrambled(**options), tiny()
    model.fit(*problem._replace(labels=torch.ones(12, 3)), epochs=1, progress=False)
    model.save(tmp_path / "model")
    loaded = DepthGNN.load(tmp_path / "model")
    assert loaded.options == model.options
    torch.testing.assert_close(
        loaded.predict(*problem[:2]), model.predict(*problem[:2]), rtol=0, atol=0
    )


def test_a_number_of_classes_computed_by_torch(tmp_path):
    problem = tiny()
    model = DepthGNN(5, problem.labels.max() + 1, 2)
    model.fit(*problem, epochs=1, progress=False, checkpoint=tmp_path / "fit")
    model.save(tmp_path / "model")
    assert DepthGNN.load(tmp_path / "model").scope(*problem[:2]) == model.scope(*problem[:2])


def test_a_kernel_function_is_passed_to_load(tmp_path):
    def kernel(a, b):
        return (a * b).sum(dim=1).exp()

    model, inputs = scrambled(kernel=kernel), tiny()[:2]
    model.save(tmp_path / "model")
    assert torch.equal(DepthGNN.load(tmp_path / "model", kernel)(*inputs), model(*inputs))
    with pytest.raises(ValueError, match="Pass it as kernel"):
        DepthGNN.load(tmp_path / "model")
    scrambled().save(tmp_path / "model")
    with pytest.raises(ValueError, match="Pass no kernel"):
        DepthGNN.load(tmp_path / "model", kernel)


def test_a_file_of_format_1_still_loads():
    """The file is ``scrambled()`` after a fit on ``tiny()``. Never write it again."""
    path = ROOT / "tests/released/format_1/early/depth_format_1.npz"
    model, (graph, feat, *_) = DepthGNN.load(path), tiny()
    np.testing.assert_allclose(model.hop_probabilities(), [0.8003007, 0.5793058, 0.3958516], 1e-5)
    dense = reference.adjacency(graph)
    masks = np.outer(model.hop_probabilities(), reference.importance(model, dense, feat))
    expected = reference.logits(model, dense, feat, masks.clip(max=1))
    np.testing.assert_allclose(model(graph, feat).detach(), expected, 1e-9)
    np.testing.assert_allclose(expected[0], [0.1530237, -0.6693434, -1.559124], 1e-5)
