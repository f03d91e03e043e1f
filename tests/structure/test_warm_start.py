"""A ``state_dict`` of a LAG with other options brings its weights, and not its defaults."""

import pytest
import torch

from dgl_bayes_gsl import LAG

LABELS, TRAIN = torch.arange(30) % 3, torch.arange(15)
FEAT = torch.eye(3)[LABELS] + torch.arange(90.0).view(30, 3).sin()
GRAPH = torch.stack([torch.arange(30), (torch.arange(30) + 3) % 30])


def fitted(model, **settings):
    model.fit(GRAPH, FEAT, LABELS, TRAIN, epochs=2, progress=False, **settings)
    return model


@pytest.mark.parametrize("structures", [("diag", "kron"), ("kron", "diag")])
def test_another_hessian_structure(structures):
    source, model = (LAG(3, 3, hessian_structure=name) for name in structures)
    options, first = model.options, next(model.parameters())
    model.load_state_dict(fitted(source).state_dict())
    assert model.options == options
    assert next(model.parameters()) is first
    fitted(model)


@pytest.mark.parametrize("kinds", [("scored", "binary"), ("binary", "scored")])
def test_the_other_kind_of_edges(kinds):
    source, model = (LAG(3, 3, edges=name) for name in kinds)
    options, state = model.options, source.state_dict()
    del state["deviations"]
    model.load_state_dict(state, strict=False)
    assert model.options == options
