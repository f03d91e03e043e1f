"""The labels decide what a fit does, and a loaded state what is predicted."""

from pathlib import Path
from shutil import copy

import pytest
import torch

from dgl_bayes_gsl import DepthGNN

LABELS, TRAIN = torch.arange(30) % 3, torch.arange(15)
FEAT = torch.eye(3)[LABELS] + torch.arange(90.0).view(30, 3).sin()
GRAPH = torch.stack([torch.arange(30), (torch.arange(30) + 3) % 30])


def fitted(model, multilabel):
    model.fit(GRAPH, FEAT, FEAT > 0 if multilabel else LABELS, TRAIN, epochs=2, progress=False)
    return model


@pytest.mark.parametrize("multilabel", [False, True])
def test_a_state_brings_its_kind_of_target(multilabel, tmp_path):
    source, model = (fitted(DepthGNN(3, 3, 2), kind) for kind in (not multilabel, multilabel))
    model.load_state_dict(source.state_dict())
    model.save(tmp_path / "model")
    for loaded in (model, DepthGNN.load(tmp_path / "model")):
        assert loaded.predict(GRAPH, FEAT).equal(source.predict(GRAPH, FEAT))
    sums = fitted(model, multilabel).predict(GRAPH, FEAT).sum(dim=1)
    assert sums.allclose(torch.ones(30)) != multilabel


def test_files_that_hold_the_removed_multilabel_flag_open(tmp_path):
    """Both are of ``DepthGNN(3, 3, 2, hidden=4, multilabel=True)``, fitted in format 2."""
    folder = Path(__file__).parent / "files"
    loaded = DepthGNN.load(folder / "depth_flag.npz")
    assert loaded.options.fixed_likelihood == "multilabel"
    expected = [0.460031, 0.539472, 0.640025]
    assert loaded.predict(GRAPH, FEAT)[0].tolist() == pytest.approx(expected, abs=1e-5)

    resumed = DepthGNN(3, 3, 2, hidden=4, likelihood="multilabel")
    path = copy(folder / "depth_flag_checkpoint.npz", tmp_path)
    resumed.fit(GRAPH, FEAT, FEAT > 0, TRAIN, epochs=2, checkpoint=path, progress=False)
    torch.testing.assert_close(resumed.network.state_dict(), loaded.network.state_dict())
