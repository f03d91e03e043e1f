"""The file format, whichever learner uses it."""

import math
import os
import pickle

import numpy as np
import pytest
import torch

from dgl_bayes_gsl import saving


@pytest.fixture
def path(tmp_path):
    saving.save_model(tmp_path / "model", "Linear", {"width": torch.tensor(40)}, linear().double())
    return tmp_path / "model"


def linear(options=None):
    return torch.nn.Linear(40, 3) if options is None else torch.nn.Linear(options["width"], 3)


def test_nested_values_come_back(path):
    dtypes = torch.bool, torch.uint8, torch.int32, torch.bfloat16, torch.float16, torch.float64
    tensors = [(3 * torch.rand(2, 3)).T.to(dtype) for dtype in dtypes]
    tensors += [torch.tensor(0.1), torch.zeros(2, 0)]
    plain = {0: (0.9, None), "tensor": [True, "a", -math.inf], "size": np.int64(3)}
    saving.write(path, "Thing", plain, {"tensors": tensors})
    options, state = saving.read(path, "Thing")
    assert options == plain
    torch.testing.assert_close(state["tensors"], tensors, rtol=0, atol=0)


def test_loading_keeps_the_dtype_and_the_random_state(path):
    before = torch.get_rng_state()
    model = saving.load_model(path, "Linear", linear)
    assert torch.equal(before, torch.get_rng_state())
    torch.testing.assert_close(model.state_dict(), saving.read(path, "Linear")[1], rtol=0, atol=0)
    assert not model.training


@pytest.mark.parametrize("share", [0, 0.001, 0.1, 0.5, 0.999])
def test_truncated_file(path, share):
    os.truncate(path, int(share * path.stat().st_size))
    with pytest.raises(ValueError, match="truncated"):
        saving.read(path, "Linear")


def test_a_changed_byte_is_noticed(path):
    content = bytearray(path.read_bytes())
    content[500] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        saving.read(path, "Linear")


@pytest.mark.parametrize("dump", [torch.save, pickle.dump, lambda _, file: np.savez(file, a=[1])])
def test_foreign_file(path, dump):
    with path.open("wb") as file:
        dump(linear().state_dict(), file)
    with pytest.raises(ValueError, match="not written by"):
        saving.read(path, "Linear")


def test_other_learner_other_network_and_newer_format(path, monkeypatch):
    with pytest.raises(ValueError, match="holds a Linear, not a LAG"):
        saving.read(path, "LAG")
    with pytest.raises(ValueError, match="do not fit"):
        saving.load_model(path, "Linear", lambda _: linear({"width": 2}))
    with monkeypatch.context() as patch:
        patch.setattr(saving, "FORMAT", 2)
        saving.write(path, "Linear", {}, {})
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        saving.read(path, "Linear")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left")

    before = path.read_bytes()
    with pytest.raises(TypeError, match="kernel is a function"):
        saving.write(path, "Linear", {"kernel": linear}, {})
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        saving.write(path, "Linear", {}, {})
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
