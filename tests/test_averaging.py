"""The mean of several ``state_dict``s loads."""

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
def test_the_mean_of_copies_is_the_model(learner):
    model, mean = fitted(learner(3, 3)), learner(3, 3)
    mean.load_state_dict({key: sum([part] * 3) / 3 for key, part in model.state_dict().items()})
    torch.testing.assert_close(mean.predict(GRAPH, FEAT), model.predict(GRAPH, FEAT))
