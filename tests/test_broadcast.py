"""A learner that one process has fitted reaches the other whole."""

import torch

from dgl_bayes_gsl import DepthGNN
from dgl_bayes_gsl.distributed import broadcast_parameters
from tests.processes import on_two_processes

LABELS, TRAIN = torch.arange(30) % 3, torch.arange(15)
FEAT = torch.eye(3)[LABELS] + torch.arange(90.0).view(30, 3).sin()
GRAPH = torch.stack([torch.arange(30), (torch.arange(30) + 3) % 30])


def work(rank):
    model = DepthGNN(3, 3, 2)
    if rank == 0:
        model.fit(GRAPH, FEAT, FEAT > 0, TRAIN, epochs=2, progress=False)
    broadcast_parameters(model)
    return model.predict(GRAPH, FEAT)


def test_the_kind_of_target_is_broadcast(tmp_path):
    torch.testing.assert_close(*on_two_processes(work, tmp_path))
