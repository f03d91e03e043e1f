"""Two processes on loopback against the one-process brute force."""

import contextlib
import gc
import io
import runpy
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
from tests.processes import on_two_processes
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


def work(rank):
    for structure in ("diag", "kron", "full"):
        check_evidence(problem("paper"), structure, own_share, None)
        p = on_blocks("norm-both", likelihood="regression")
        check_evidence(p, structure, lambda items: items[: len(items) * rank], 2)
    check_refusals(rank)
    check_helpers(rank)
    gc.collect()  # A DistributedDataParallel left over would keep the group alive at exit.
    # The example joins this group, and ends it.
    dist.init_process_group = lambda backend: None
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(str(ROOT / "examples" / "distributed.py"))
    return printed.getvalue()


def test_two_processes_give_the_one_process_evidence_and_gradient(tmp_path):
    printed, _ = on_two_processes(work, tmp_path)
    within, between = (float(line.split()[-1]) for line in printed.splitlines()[-2:])
    assert within > between


def test_without_a_process_group():
    p = problem("norm-both")
    assert torch.equal(own_share(p.ids), p.ids)
    with pytest.raises(RuntimeError, match="init_process_group"):
        log_evidence(p.nodes, p.ids, p.targets, distributed=True)
