"""The model and the guide against Equations 1, 7 and 8, written out independently."""

import numpy as np
import pytest
import torch
from pyro import poutine
from pyro.infer import Trace_ELBO
from scipy import special, stats

from tests.depth import reference
from tests.depth.reference import scrambled, tiny

HOPS = ["diffusion", "convolution"]
NO_WEIGHT_PRIOR = {"prior_precision": 0, "feature_noise": False}


def guide_draw(model, *inputs, seed=1):
    torch.manual_seed(seed)
    sites = poutine.trace(model.guide).get_trace(*inputs).nodes
    return sites["sticks"]["value"].detach().numpy()[:, 0], sites["mask_logits"]["value"].detach()


def pyro_elbo(model, *inputs, seed=1):
    torch.manual_seed(seed)
    return -Trace_ELBO().loss(model.model, model.guide, *inputs)


def log_likelihood(model, problem, mask_logits, weight=None):
    dense = reference.adjacency(problem.graph, weight)
    dense /= np.quantile(dense[dense > 0], 0.5, method="lower")
    logits = reference.logits(model, dense, problem.feat, special.expit(mask_logits.numpy()))
    labels = problem.labels.numpy()
    if labels.ndim == 2:
        return stats.bernoulli(special.expit(logits)).logpmf(labels)[problem.train].sum()
    return special.log_softmax(logits, axis=1)[np.arange(len(labels)), labels][problem.train].sum()


def equation_7(model, problem, weight=None):
    """Its one-sample estimate. The masks' term is 0, because q(Z | ν) is p(Z | ν)."""
    nu, mask_logits = guide_draw(model, *problem, weight)
    prior = stats.beta(model.options.alpha, model.options.beta)
    log_ratio = stats.beta(*reference.concentrations(model)).logpdf(nu) - prior.logpdf(nu)
    return log_likelihood(model, problem, mask_logits, weight) - log_ratio.sum()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("skip", [True, False])
@pytest.mark.parametrize("hop", HOPS)
def test_elbo_is_equation_7(hop, skip, seed):
    problem = tiny(seed)
    model = scrambled(seed, hop=hop, skip=skip, alpha=3, beta=1.5, **NO_WEIGHT_PRIOR)
    weight = torch.rand(problem.graph.num_edges()).double() * 3 if seed else None
    expected = equation_7(model, problem, weight)
    assert pyro_elbo(model, *problem, weight) == pytest.approx(expected, rel=1e-10)


def test_elbo_with_many_labels_a_node():
    model = scrambled(**NO_WEIGHT_PRIOR)
    problem = tiny()._replace(labels=torch.randint(2, (12, 3)))
    assert pyro_elbo(model, *problem) == pytest.approx(equation_7(model, problem), rel=1e-10)


@pytest.mark.parametrize("hop", HOPS)
def test_weight_prior_is_gaussian_plus_the_entropy_of_the_noise(hop):
    model, problem = scrambled(hop=hop, prior_precision=0.7), tiny()
    weights = [p.detach() for name, p in model.named_parameters() if name.endswith("weight")]
    rate = special.expit(10 * model.network.encoder.raw_noise.item())
    log_prior = (5 + 16) * stats.bernoulli(rate).entropy()
    log_prior -= 0.35 * sum(float((weight**2).sum()) for weight in weights)
    expected = equation_7(model, problem) + log_prior
    assert pyro_elbo(model, *problem) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("hop", HOPS)
def test_fit_optimises_equation_7_with_the_exact_kl(hop, multilabel):
    likelihood = "multilabel" if multilabel else "classification"
    model, problem = scrambled(hop=hop, likelihood=likelihood, **NO_WEIGHT_PRIOR), tiny()
    problem = problem._replace(labels=torch.randint(2, (12, 3))) if multilabel else problem
    torch.manual_seed(1)
    masks = model.process.draw_masks(model._prepared(problem.graph, problem.feat, None))
    mask_logits = torch.stack(list(masks)).detach().logit()
    nu, weights = special.roots_sh_legendre(500)
    posterior = stats.beta(*(c[:, None] for c in reference.concentrations(model)))
    kl = (special.rel_entr(posterior.pdf(nu), stats.beta.pdf(nu, 5, 2)) @ weights).sum()
    fit = reference.elbo_fit(model, problem)
    torch.manual_seed(1)
    loss = fit._loss(*fit._steps)
    assert loss.item() == pytest.approx(kl - log_likelihood(model, problem, mask_logits))


@pytest.mark.parametrize("hop", HOPS)
def test_fit_and_pyro_estimate_the_same_loss_and_gradient(hop):
    """With the weights' prior, dropout and noise on."""
    model, problem = scrambled(hop=hop, temperature=0.7, dropout=0.2).train(), tiny()
    fit, elbo = reference.elbo_fit(model, problem, n_particles=2), Trace_ELBO()
    estimators = (
        lambda: fit._loss(*fit._steps),
        lambda: elbo.differentiable_loss(model.model, model.guide, *problem),
    )
    ours, pyros = (
        torch.stack([reference.with_gradient(loss(), model) for _ in range(150)])
        for loss in estimators
    )
    error = ((ours.var(dim=0) + pyros.var(dim=0)) / 150).sqrt()
    assert ((ours - pyros).mean(dim=0).abs() <= 4.5 * error + 1e-9).all()
    assert error[0] < 0.1 * model.network.log_prior().abs()


@pytest.mark.parametrize("kernel", ["rbf", "polynomial", "linear", None])
@pytest.mark.parametrize("hop", HOPS)
def test_masks_follow_equation_8_in_model_and_guide(hop, kernel):
    model, problem = scrambled(hop=hop, kernel=kernel, temperature=0.4), tiny()
    guide = poutine.trace(model.guide).get_trace(*problem)
    replayed = poutine.trace(poutine.replay(model.model, guide)).get_trace(*problem)
    importance = reference.importance(model, reference.adjacency(problem.graph), problem.feat)
    importance = np.append(importance, np.ones(12 if hop == "convolution" else 0))
    pi = guide.nodes["sticks"]["value"].detach().numpy().cumprod(axis=0)
    keep = (pi * importance).clip(1e-15, 1 - 2**-52)
    for trace in (guide, replayed):
        site = trace.nodes["mask_logits"]
        assert {plate.name for plate in site["cond_indep_stack"]} == {"hops", "edges"}
        expected = stats.logistic(special.logit(keep) / 0.4, 1 / 0.4).logpdf(site["value"].detach())
        np.testing.assert_allclose(site["fn"].log_prob(site["value"]).detach(), expected, 1e-8)


@pytest.mark.parametrize("hop", HOPS)
def test_gradient_matches_finite_differences(hop):
    """With noise and dropout on. The sticks are held: their draws are not smooth in the seed."""
    model, problem = scrambled(hop=hop, temperature=0.7, dropout=0.3).train(), tiny()

    def loss():
        torch.manual_seed(0)
        return Trace_ELBO().differentiable_loss(model.model, model.guide, *problem)

    loss().backward()
    for name, parameter in model.named_parameters():
        if "sticks" not in name:
            direction = torch.randn_like(parameter)
            values = []
            for step in (1e-6, -2e-6, 1e-6):
                parameter.data += step * direction
                values.append(loss().item())
            slope = float((parameter.grad * direction).sum())
            assert slope == pytest.approx((values[0] - values[1]) / 2e-6, rel=1e-4, abs=1e-6), name


def test_dead_hops_are_skipped_without_changing_the_result(monkeypatch):
    model, problem = scrambled(truncation=12, alpha=1, beta=9, **NO_WEIGHT_PRIOR), tiny()
    network, calls = model.network, []
    hop = network.hop
    monkeypatch.setattr(network, "hop", lambda *args: calls.append(1) or hop(*args))
    assert pyro_elbo(model, *problem) == pytest.approx(equation_7(model, problem), rel=1e-10)
    assert 0 < len(calls) < 8
