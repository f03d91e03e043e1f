"""What the examples' ``--data`` reads from npz files, and the data that the manual reads."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import torch

from dgl_bayes_gsl.cli.commands import DEMO_FILES

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("graph_data").load


@pytest.fixture
def read(load, tmp_path):
    def read_file(labels, **masks):
        empty, count = np.zeros(0, dtype=int), len(labels)
        feat = {"feat_data": empty, "feat_indices": empty, "feat_indptr": [0] * (count + 1)}
        path = tmp_path / "graph.npz"
        np.savez(path, edges=[[0], [1]], labels=labels, feat_shape=[count, 0], **feat, **masks)
        return load(str(path))

    return read_file


def ids(mask):
    return mask.nonzero().flatten().tolist()


def test_the_manual_reads_the_files_of_the_demo():
    for path in DEMO_FILES:
        assert (EXAMPLES / "data" / path.name).read_bytes() == path.read_bytes()


def test_training_avoids_the_nodes_that_are_held_out(read):
    data = read([0, 1, 0, 1, 0, -1], test_mask=[1, 0, 1, 0, 0, 0], val_mask=[0, 1, 0, 0, 0, 0])
    assert (ids(data.train_mask), ids(data.test_mask)) == ([3, 4], [0, 2])
    assert not read([0, 1] * 30, val_mask=[0, 1] * 30).train_mask[1::2].any()


def test_without_masks_the_seed_draws_the_split(read):
    torch.manual_seed(0)
    data = read([0, 1] * 30)
    torch.manual_seed(0)
    assert torch.equal(data.train_mask, torch.rand(60) < 0.6)
    assert torch.equal(data.test_mask, ~data.train_mask)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [([-1, 1, np.nan, -1], [0, 1, -1, 0]), ([2024, 1999, np.nan, 2024], [1, 0, -1, 1])],
)
def test_signs_and_codes_become_classes(read, labels, classes):
    assert read(labels, train_mask=[1, 1, 0, 0]).labels.tolist() == classes


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (np.array([0, 1, 2, 1]), "classification"),
        (np.array([0.5, -1, 2, np.nan], dtype="float32"), "regression"),
        (np.eye(4, 3, dtype="uint8"), "multi-label"),
    ],
)
def test_an_npz_file_keeps_its_labels_and_needs_no_features(read, labels, task):
    data = read(labels, test_mask=np.eye(2, 4))
    assert (data.feat, data.task) == (None, task)
    np.testing.assert_array_equal(data.labels.numpy(), labels, strict=True)
    assert ids(data.train_mask) == ([1, 2] if task == "regression" else [1, 2, 3])
