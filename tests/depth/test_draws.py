"""The fast masks and noise, against the distributions they stand for."""

import numpy as np
import pytest
import torch
from scipy import stats

from dgl_bayes_gsl.nn.encoder import Encoder
from dgl_bayes_gsl.ops.masks import draw_mask
from dgl_bayes_gsl.ops.noise import scale_some

HALF = torch.tensor([0.5], dtype=torch.float64)


def uniforms(n, seed):
    """At probability 1/2 and temperature 1, a mask is its own uniform noise."""
    return draw_mask(HALF, torch.ones(n).double(), 1.0, seed)


def test_noise_is_uniform_and_independent_across_places_and_seeds():
    first, *others = (uniforms(50_000, seed).numpy() for seed in (2**40, 2**40 + 2**32, 77))
    assert stats.kstest(first, "uniform").pvalue > 1e-5
    for other in (*others, np.roll(first, 1), np.roll(first, 64)):
        table = np.histogram2d(first, other, bins=8)[0]
        assert stats.chi2_contingency(table).pvalue > 1e-5


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-4)])
@pytest.mark.parametrize("temperature", [0.1, 0.5, 0.7, 0.02, 3.0])
def test_mask_and_gradients_are_those_of_the_concrete_distribution(temperature, dtype, tolerance):
    torch.manual_seed(0)
    importance = torch.cat([torch.rand(500), torch.tensor([0, 1e-9])]).to(dtype).requires_grad_()
    pi, probe = torch.tensor([0.9], dtype=dtype, requires_grad=True), torch.randn(502).to(dtype)
    keep = (pi.double() * importance).clamp(min=1e-15)
    expected = ((keep.logit() + uniforms(502, 5).logit()) / temperature).sigmoid().to(dtype)
    actual = draw_mask(pi, importance, temperature, 5)
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)
    grads = (torch.autograd.grad(mask, (pi, importance), probe) for mask in (actual, expected))
    torch.testing.assert_close(*grads, atol=100 * tolerance, rtol=10 * tolerance)


def test_a_capped_probability_keeps_the_edge_and_has_no_gradient():
    importance = torch.full((100,), 2.5, requires_grad=True)
    mask = draw_mask(HALF, importance, 0.1, 2**40)
    assert (mask == 1).all()
    assert not torch.autograd.grad(mask.sum(), importance)[0].any()
    assert draw_mask(HALF * torch.nan, importance, 0.1, 2**40).isnan().all()


def test_signs_are_fair_and_follow_torchs_seed():
    values = torch.rand(200, 200) + 1
    draws = [
        torch.manual_seed(seed) and scale_some(values.clone(), 0.5, -1.0) for seed in (0, 0, 1)
    ]
    assert torch.equal(draws[0].abs(), values)
    assert torch.equal(draws[0], draws[1])
    for flags in (draws[0] > 0, draws[0] == draws[2]):
        assert flags.double().mean() == pytest.approx(0.5, abs=0.015)


def test_dropout_has_its_rate_and_its_gradient():
    encoder = Encoder(1, 4, dropout=0.7).double()
    encoder.load_state_dict({"weight": torch.ones(1, 4), "bias": torch.ones(4)})
    (hidden,) = encoder(torch.ones(20_000, 1).double())
    np.testing.assert_allclose(hidden.detach().unique(), [0, 2 / 0.3])
    assert (hidden == 0).double().mean() == pytest.approx(0.7, abs=0.01)
    hidden.sum().backward()
    np.testing.assert_allclose(encoder.bias.grad, hidden.detach().sum(dim=0) / 2)
