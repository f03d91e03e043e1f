"""Each likelihood, and the Poisson one of docs/architecture.md, in both learners."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import special, stats

from dgl_bayes_gsl import LAG, DepthGNN
from dgl_bayes_gsl.likelihoods import LIKELIHOODS
from tests.structure.data import C, D, inputs, planted

PAGE = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()
_file = {}
exec(re.search(r"```python\n(# likelihoods/counts.py\n.*?)```", PAGE, re.DOTALL)[1], _file)
Counts = _file["Counts"]

LEARNERS = {
    "scored": partial(LAG, hidden=16),
    "binary": partial(LAG, edges="binary", hidden=16),
    "depth": partial(DepthGNN, truncation=2, n_samples=4, dropout=0.2),
}


@pytest.fixture(autouse=True)
def table_entry(monkeypatch):
    monkeypatch.setitem(LIKELIHOODS, "counts", Counts)


@pytest.mark.parametrize("name", [*LIKELIHOODS, "counts"])
def test_times_root_is_a_root_of_the_hessian(name):
    torch.manual_seed(0)
    likelihood, outputs = LIKELIHOODS[name](4).double(), 2 * torch.randn(5, 4).double()
    labels = likelihood.distribution(outputs).sample()
    hessian = torch.autograd.functional.hessian(
        lambda outputs: -likelihood.log_prob(outputs, labels).sum(), outputs
    )
    root = likelihood.times_root(outputs, torch.eye(4).double().expand(5, 4, 4))
    torch.testing.assert_close(root.mT @ root, torch.einsum("ncnd->ncd", hessian))
    vectors = torch.randn(5, 3, 4).double()
    torch.testing.assert_close(likelihood.times_root(outputs, vectors), vectors @ root)


@pytest.mark.parametrize("name", ["classification", "multilabel"])
def test_the_root_has_a_finite_gradient_where_a_probability_underflows(name):
    outputs = torch.tensor([[500.0, -500.0]], requires_grad=True)
    LIKELIHOODS[name](2).times_root(outputs, torch.eye(2)[None]).square().sum().backward()
    assert outputs.grad.isfinite().all()


def test_uncertainty_by_default_follows_the_law_of_total_variance():
    draws = np.random.default_rng(0).normal(size=(9, 5, 2))
    noise = np.exp(draws).mean(axis=0)
    total, own = (
        stats.norm(0, np.sqrt(variance)).entropy().sum(axis=1)
        for variance in (noise + np.exp(draws).var(axis=0), noise)
    )
    np.testing.assert_allclose(Counts(2).uncertainty(torch.tensor(draws)), [total, total - own])


def fit_and_reload(model, data, path, **settings):
    """Its predictions and uncertainty, which a saved copy must share."""
    settings = {"epochs": 100, "lr": 0.03, "progress": False} | settings
    history = model.fit(**data, val_mask=torch.arange(100, 150), **settings)
    model.save(path)
    answers, again = (
        (m.predict(*inputs(data)), m.uncertainty(*inputs(data)))
        for m in (model, type(model).load(path))
    )
    torch.testing.assert_close(again, answers, rtol=0, atol=0)
    assert (answers[1].mutual_information >= 0).all()
    assert answers[1].mutual_information.mean() > 0
    return *answers, history[-1]


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("scored", {}),
        ("scored", {"sampler": [3] * 4}),
        ("binary", {"steps": 1}),
        ("depth", {}),
        ("depth", {"sampler": [3] * 2}),
    ],
    ids=str,
)
def test_a_poisson_likelihood_learns_rates(learner, settings, tmp_path):
    data = planted(300, false_share=0, noise=0.2)
    rates = torch.tensor([[1.0, 6], [4, 1], [9, 3]])[data["labels"]]
    data["labels"], model = torch.poisson(rates), LEARNERS[learner](D, 2, likelihood="counts")
    means, doubt, record = fit_and_reload(model, data, tmp_path / "model", **settings)
    assert (means / rates).log().square().mean() < 0.2 * rates.log().var(dim=0).mean()
    assert record["val_score"] > 0.4
    assert doubt.entropy[rates[:, 0] == 9].mean() > doubt.entropy[rates[:, 0] == 4].mean()


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_likelihood_refuses_its_own_bad_labels(learner):
    data = planted() | {"labels": -torch.ones(30)}
    with pytest.raises(ValueError, match="must be counts"):
        LEARNERS[learner](D, 1, likelihood="counts").fit(**data)


@pytest.mark.parametrize(("learner", "settings"), [("scored", {}), ("binary", {"steps": 2})])
def test_lag_takes_several_labels_a_node(learner, settings, tmp_path):
    data = planted(300, false_share=0, noise=0.2)
    labels = data["labels"] = torch.tensor([[1, 1, 0], [0, 1, 1], [0, 0, 0]])[data["labels"]]
    model = LEARNERS[learner](D, C)
    probs, doubt, record = fit_and_reload(model, data, tmp_path / "model", **settings)
    assert ((probs > 0.5) == labels)[150:].float().mean() > 0.93
    assert record["val_accuracy"] > 0.9
    entropy = (special.entr(probs.numpy()) + special.entr(1 - probs.numpy())).sum(axis=1)
    np.testing.assert_allclose(doubt.entropy, entropy, atol=1e-4)


def test_a_refit_on_another_kind_of_labels_changes_the_likelihood():
    data, model = planted(), LAG(D, C)
    for labels, is_softmax in ((torch.ones(30, C), False), (data["labels"], True)):
        model.fit(**data | {"labels": labels}, epochs=2, progress=False)
        assert model.predict(*inputs(data)).sum(dim=1).allclose(torch.ones(30)) == is_softmax
