"""Two processes on loopback against the one-process brute force."""

import datetime
import gc
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from dgl.dataloading import DataLoader
from torch.nn.parallel import DistributedDataParallel

from dgl_bayes_gsl import log_evidence
from dgl_bayes_gsl.curvature import LabelledLoader
from dgl_bayes_gsl.distributed import average_gradients, broadcast_parameters, own_share
from tests import reference
from tests.curvature.test_batches import on_blocks
from tests.models import problem
from tests.reference import relative_error

ROOT = Path(__file__).parents[2]


def check_evidence(p, structure, split, batch_size):
    if structure == "kron":
        expected = log_evidence(p.nodes, p.ids, p.targets, 1.0, structure, likelihood=p.likelihood)
    else:
        outputs = p.outputs()
        H = reference.curvature(outputs, p.parameters, p.targets, p.likelihood, create_graph=True)
        H = H.diag().diag() if structure == "diag" else H
        expected = reference.log_evidence(outputs, p.parameters, p.targets, p.likelihood, H)
    options = {"likelihood": p.likelihood, "batch_size": batch_size, "distributed": True}
    actual = log_evidence(p.nodes, split(p.ids), split(p.targets), 1.0, structure, **options)
    assert relative_error(actual, expected) < 1e-8
    sources = [p.weight, *p.parameters]
    for gradients in zip(
        *(torch.autograd.grad(e, sources) for e in (actual, expected)), strict=True
    ):
        assert relative_error(*gradients) < 1e-8


def check_refusals(rank):
    p = on_blocks("norm-both")
    loader = DataLoader(p.graph, p.ids, p.nodes.sampler, use_ddp=True, batch_size=8)
    padded = p.ids[[[0, 1, 2], [3, 4, 0]][rank]]
    with pytest.raises(ValueError, match="would count twice"):
        log_evidence(p.nodes, padded, padded % 3, distributed=True)
    with pytest.raises(ValueError, match="use_ddp"):
        LabelledLoader(loader, torch.zeros(14).long())
    with pytest.raises(TypeError, match="module"):
        log_evidence(DistributedDataParallel(p.nodes), p.ids, p.targets)
    p.nodes.edge_weight = p.weight + rank
    with pytest.raises(ValueError, match="disagree on edge_weight"):
        log_evidence(p.nodes, own_share(p.ids), own_share(p.targets), distributed=True)


def check_helpers(rank):
    layer = torch.nn.Linear(2, 1)
    torch.nn.init.constant_(layer.weight, 5.0 + rank)
    broadcast_parameters(layer)
    assert layer.weight.eq(5).all()
    layer.weight.grad = torch.full((1, 2), 3.0) if rank else None
    average_gradients(layer.parameters())
    assert layer.weight.grad.eq(1.5).all()
    assert layer.bias.grad is None


def worker(rank, store):
    wait = datetime.timedelta(seconds=300)
    dist.init_process_group("gloo", f"file://{store}", wait, world_size=2, rank=rank)
    for structure in ("diag", "kron", "full"):
        check_evidence(problem("paper"), structure, own_share, None)
        p = on_blocks("norm-both", likelihood="regression")
        check_evidence(p, structure, lambda items: items[: len(items) * rank], 2)
    check_refusals(rank)
    check_helpers(rank)
    gc.collect()  # A DistributedDataParallel left over would keep the group alive at exit.
    # The example joins this group, and ends it.
    dist.init_process_group = lambda backend: None
    runpy.run_path(str(ROOT / "examples" / "distributed.py"))


def test_two_processes_give_the_one_process_evidence_and_gradient(tmp_path):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "tests.curvature.test_distributed", tmp_path / "store"]
    processes = [
        subprocess.Popen([*command, rank], cwd=ROOT, env=environment, stdout=subprocess.PIPE)
        for rank in "01"
    ]
    try:
        printed = [process.communicate(timeout=600)[0].decode() for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    within, between = (float(line.split()[-1]) for line in printed[0].splitlines()[-2:])
    assert within > between


def test_without_a_process_group():
    p = problem("norm-both")
    assert torch.equal(own_share(p.ids), p.ids)
    with pytest.raises(RuntimeError, match="init_process_group"):
        log_evidence(p.nodes, p.ids, p.targets, distributed=True)


if __name__ == "__main__":
    worker(int(sys.argv[2]), sys.argv[1])
