"""Tests that import no DGL, and run on the CPU and on any GPU."""

import pytest
import torch

from dgl_bayes_gsl.ops import compiled


@pytest.fixture(params=["cpu", *["cuda:0"] * torch.cuda.is_available()])
def device(request):
    torch.manual_seed(0)
    return torch.device(request.param)


@pytest.fixture
def plain(monkeypatch):
    """Every operation takes its plain torch form, on the CPU too."""
    monkeypatch.setattr(compiled, "COMPILED_DTYPES", ())
