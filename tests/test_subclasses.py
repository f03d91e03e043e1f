"""A user's subclass of a learner can be saved."""

import pytest
import torch

from dgl_bayes_gsl import LAG, DepthGNN

LABELS, TRAIN = torch.arange(30) % 3, torch.arange(15)
FEAT = torch.eye(3)[LABELS] + torch.arange(90.0).view(30, 3).sin()
GRAPH = torch.stack([torch.arange(30), (torch.arange(30) + 3) % 30])


def fitted(model, **settings):
    model.fit(GRAPH, FEAT, LABELS, TRAIN, epochs=2, progress=False, **settings)
    return model


@pytest.mark.parametrize("learner", [LAG, DepthGNN])
def test_its_own_tensors_are_kept(learner, tmp_path):
    class WithThreshold(learner):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            self.register_buffer("threshold", torch.zeros(()))

    model = fitted(WithThreshold(3, 3), checkpoint=tmp_path / "fit")
    model.threshold.fill_(2)
    model.save(tmp_path / "model")
    assert WithThreshold.load(tmp_path / "model").threshold == 2


def test_its_own_defaults_do_not_replace_the_saved_values(tmp_path):
    class Warm(DepthGNN):
        def __init__(self, in_feats, n_classes, temperature=0.5, **options):
            super().__init__(in_feats, n_classes, temperature=temperature, **options)

    model = fitted(Warm(3, 3, temperature=0.1))
    model.save(tmp_path / "model")
    assert Warm.load(tmp_path / "model").predict(GRAPH, FEAT).equal(model.predict(GRAPH, FEAT))
