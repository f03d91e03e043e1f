"""A learner that one process has fitted reaches the other whole."""

import datetime

import torch
import torch.distributed as dist

from dgl_bayes_gsl import DepthGNN
from dgl_bayes_gsl.distributed import broadcast_parameters, mean_over_processes

LABELS, TRAIN = torch.arange(30) % 3, torch.arange(15)
FEAT = torch.eye(3)[LABELS] + torch.arange(90.0).view(30, 3).sin()
GRAPH = torch.stack([torch.arange(30), (torch.arange(30) + 3) % 30])


def work(rank, store):
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{store}", timeout, world_size=2, rank=rank)
    model = DepthGNN(3, 3, 2)
    if rank == 0:
        model.fit(GRAPH, FEAT, FEAT > 0, TRAIN, epochs=2, progress=False)
    broadcast_parameters(model)
    probs = model.predict(GRAPH, FEAT)
    torch.testing.assert_close(probs, mean_over_processes(probs))
    dist.destroy_process_group()


def test_the_kind_of_target_is_broadcast(tmp_path):
    torch.multiprocessing.spawn(work, (tmp_path / "store",), nprocs=2)
