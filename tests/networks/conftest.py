import pytest
import torch


@pytest.fixture
def in_float64():
    """DGL's APPNP makes its own weights in the default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)
