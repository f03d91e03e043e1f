"""The file format, whichever learner uses it."""

import math
import os
import pickle

import numpy as np
import pytest
import torch

from dgl_bayes_gsl import DepthGNN
from dgl_bayes_gsl.io import archive


@pytest.fixture
def path(tmp_path):
    small().save(tmp_path / "model")
    return tmp_path / "model"


def small():
    torch.manual_seed(0)
    return DepthGNN(torch.tensor(40), 3, hidden=4).double()


def test_nested_values_come_back(path):
    dtypes = torch.bool, torch.uint8, torch.int32, torch.bfloat16, torch.float16, torch.float64
    tensors = [(3 * torch.rand(2, 3)).T.to(dtype) for dtype in dtypes]
    tensors += [torch.tensor(0.1), torch.zeros(2, 0)]
    plain = {0: (0.9, None), "tensor": [True, "a", -math.inf], "size": np.int64(3)}
    archive.write(path, "Thing", plain, {"tensors": tensors})
    _, options, state = archive.read(path, "Thing")
    assert options == plain
    torch.testing.assert_close(state["tensors"], tensors, rtol=0, atol=0)


def test_loading_keeps_the_dtype_and_the_random_state(path):
    torch.manual_seed(1)
    before = torch.get_rng_state()
    model = DepthGNN.load(path)
    assert torch.equal(before, torch.get_rng_state())
    torch.testing.assert_close(model.state_dict(), small().state_dict(), rtol=0, atol=0)
    assert not model.training


@pytest.mark.parametrize("share", [0, 0.001, 0.1, 0.5, 0.999])
def test_truncated_file(path, share):
    os.truncate(path, int(share * path.stat().st_size))
    with pytest.raises(ValueError, match="truncated"):
        archive.read(path, "DepthGNN")


def test_a_changed_byte_is_noticed(path):
    content = bytearray(path.read_bytes())
    content[500] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        archive.read(path, "DepthGNN")


@pytest.mark.parametrize("dump", [torch.save, pickle.dump, lambda _, file: np.savez(file, a=[1])])
def test_foreign_file(path, dump):
    with path.open("wb") as file:
        dump(small().state_dict(), file)
    with pytest.raises(ValueError, match="not written by"):
        archive.read(path, "DepthGNN")


def test_other_learner_other_network_and_newer_format(path, monkeypatch):
    with pytest.raises(ValueError, match="holds a DepthGNN, not a LAG"):
        archive.read(path, "LAG")
    _, options, state = archive.read(path, "DepthGNN")
    archive.write(path, "DepthGNN", options | {"hidden": 2}, state)
    with pytest.raises(ValueError, match="do not fit"):
        DepthGNN.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT", newer := archive.FORMAT + 1)
        archive.write(path, "DepthGNN", {}, {})
    with pytest.raises(ValueError, match=rf"format {newer}.*Upgrade"):
        archive.read(path, "DepthGNN")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left")

    before = path.read_bytes()
    with pytest.raises(TypeError, match="kernel is a function"):
        archive.write(path, "DepthGNN", {"kernel": small}, {})
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        archive.write(path, "DepthGNN", {}, {})
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
