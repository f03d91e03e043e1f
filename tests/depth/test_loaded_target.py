"""``multilabel`` decides what a fit does, and a loaded state what is predicted."""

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
    source, model = (
        fitted(DepthGNN(3, 3, 2), not multilabel),
        DepthGNN(3, 3, 2, multilabel=multilabel),
    )
    model.load_state_dict(source.state_dict())
    model.save(tmp_path / "model")
    for loaded in (model, DepthGNN.load(tmp_path / "model")):
        assert loaded.predict(GRAPH, FEAT).equal(source.predict(GRAPH, FEAT))
    sums = fitted(model, multilabel).predict(GRAPH, FEAT).sum(dim=1)
    assert sums.allclose(torch.ones(30)) != multilabel
