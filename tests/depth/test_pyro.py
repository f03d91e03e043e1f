"""DepthGNN under Pyro's own tools."""

import copy
import pickle

import dgl
import numpy as np
import pyro
import pytest
import torch
from pyro.contrib.autoname import scope
from pyro.infer import SVI, Predictive, Trace_ELBO
from pyro.optim import Adam

from dgl_bayes_gsl import DepthGNN
from dgl_bayes_gsl.depth import Consistency
from tests.depth.reference import planted, scrambled, tiny

TWO = ("a", 2), ("b", 3)


def train(model, problem, steps, elbo=None, program=None):
    svi = SVI(program or model.model, model.guide, Adam({"lr": 0.01}), elbo or Trace_ELBO())
    return torch.tensor([svi.step(*problem) for _ in range(steps)])


def changed(model, before):
    return [not torch.equal(p, before[name]) for name, p in model.named_parameters()]


def test_plain_svi_learns_the_labels_and_the_depth():
    torch.manual_seed(0)
    problem, model = planted(1), DepthGNN(4, 2, truncation=4)
    train(model, problem, 150)
    right = model.predict(problem.graph, problem.feat).argmax(dim=1) == problem.labels
    assert right[~problem.train].float().mean() > 0.88
    assert model.scope(problem.graph, problem.feat) == 1


@pytest.mark.parametrize("hop", ["diffusion", "convolution"])
@pytest.mark.parametrize("vectorised", [False, True])
def test_particles_train_every_parameter(hop, vectorised):
    model, consistency = scrambled(hop=hop).train(), Consistency(6)
    before = copy.deepcopy(model.state_dict())

    def program(*inputs):
        pyro.factor("consistency", consistency(model.model(*inputs)))

    losses = train(model, tiny(), 2, Trace_ELBO(3, vectorize_particles=vectorised), program)
    assert losses.isfinite().all()
    assert all(changed(model, before))


@pytest.mark.parametrize("beta_process", [False, True])
@pytest.mark.parametrize("hop", ["diffusion", "convolution"])
def test_vectorised_particles_without_edges(hop, beta_process):
    model = scrambled(hop=hop, beta_process=beta_process)
    problem = tiny()._replace(graph=dgl.graph(([], []), num_nodes=12))
    loss = Trace_ELBO(4, vectorize_particles=True).loss(model.model, model.guide, *problem)
    assert torch.tensor(loss).isfinite()
    if hop == "diffusion" and not beta_process:  # Nothing is random.
        assert loss == pytest.approx(Trace_ELBO().loss(model.model, model.guide, *problem))


def test_a_new_dtype_or_scale_is_seen_between_steps():
    model, (graph, feat, *_) = scrambled(dropout=0, feature_noise=False).train(), tiny()
    for change in (
        lambda: model.scaler.adopt(model.scaler.scaling_for(feat + 1)),
        lambda: model.scaler.is_set.fill_(False),
        model.float,
    ):
        model(graph, feat)
        change()
        assert torch.equal(model(graph, feat), copy.deepcopy(model)(graph, feat))


def test_vectorised_particles_estimate_the_same_loss():
    model, problem = scrambled(), tiny()
    singles = torch.tensor(
        [Trace_ELBO().loss(model.model, model.guide, *problem) for _ in range(200)]
    )
    loss = Trace_ELBO(200, vectorize_particles=True).loss(model.model, model.guide, *problem)
    assert abs(loss - singles.mean()) < 4 * singles.std() / 10


@pytest.mark.parametrize("parallel", [False, True])
def test_predictive_agrees_with_predict(parallel):
    model, (graph, feat, *_) = scrambled(n_samples=300), tiny()
    draws = Predictive(model.model, guide=model.guide, num_samples=300, parallel=parallel)
    samples = draws(graph, feat)
    assert samples["labels"].shape == (300, 1, 12)
    probs = samples["logits"].reshape(300, 12, 3).softmax(dim=-1)
    error = probs.std(dim=0) * (2 / 300) ** 0.5
    assert ((probs.mean(dim=0) - model.predict(graph, feat)).abs() <= 4 * error + 1e-12).all()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_models_of_one_name_share_nothing(clone):
    problem, first = tiny(), scrambled()
    train(first, problem, 1)
    before = copy.deepcopy(first.state_dict())
    for second in (clone(first), scrambled(seed=1)):
        own = copy.deepcopy(second.state_dict())
        train(second.train(), problem, 2)
        assert all(changed(second, own))
    assert not any(changed(first, before))


@pytest.mark.parametrize("by", ["name", "scope"])
def test_two_models_train_in_one_program(by):
    models = {n: scrambled(truncation=t, name=n if by == "name" else None) for n, t in TWO}
    before = {name: copy.deepcopy(model.state_dict()) for name, model in models.items()}

    def both(method):
        parts = {name: getattr(model.train(), method) for name, model in models.items()}
        parts = [part if by == "name" else scope(part, prefix=n) for n, part in parts.items()]
        return lambda *inputs: [part(*inputs) for part in parts]

    SVI(both("model"), both("guide"), Adam({"lr": 0.01}), Trace_ELBO()).step(*tiny())
    assert all(all(changed(model, before[name])) for name, model in models.items())
    sites = pyro.poutine.trace(both("model")).get_trace(*tiny()).nodes
    assert {"a/sticks", "b/labels", "b/network.head.weight"} <= sites.keys()


def test_a_model_without_a_name_has_the_documented_sites():
    sites = pyro.poutine.trace(scrambled().model).get_trace(*tiny()).nodes
    assert {"sticks", "mask_logits", "logits", "labels", "weight_prior"} <= sites.keys()


def test_pyros_optimiser_takes_settings_for_each_parameter():
    model = scrambled().train()
    before = copy.deepcopy(model.state_dict())
    optimiser = Adam(lambda name: {"lr": 0.01 if name.startswith("process.sticks") else 0})
    SVI(model.model, model.guide, optimiser, Trace_ELBO()).step(*tiny())
    assert changed(model, before) == ["sticks" in name for name, _ in model.named_parameters()]
    assert optimiser.get_state().keys() == dict(model.named_parameters()).keys()


def test_an_encoder_in_front_trains():
    """The labels depend on a product of two features, of which the model sees a single number."""
    torch.manual_seed(0)
    graph, feat, _, mask = planted(0, n_nodes=200)
    labels, model = (feat[:, 0] * feat[:, 1] > 0).long(), DepthGNN(1, 2, 1, dropout=0)
    encoder = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1))

    def after_encoder(part):
        return lambda: part(graph, pyro.module("encoder", encoder)(feat), labels, mask)

    pyro.clear_param_store()
    svi = SVI(*map(after_encoder, (model.model, model.guide)), Adam({"lr": 0.03}), Trace_ELBO())
    for _ in range(60):
        svi.step()
    right = model.predict(graph, encoder(feat)).argmax(dim=1) == labels
    assert right[~mask].float().mean() > 0.8


@pytest.mark.parametrize("hop", ["diffusion", "convolution"])
@pytest.mark.parametrize("options", [{"temperature": 0.01}, {"truncation": 64}, {"alpha": 0.05}])
def test_no_nan_at_extreme_settings(hop, options):
    torch.manual_seed(0)
    problem, model = planted(1, n_nodes=60), DepthGNN(4, 2, hop=hop, hidden=8, **options)
    assert train(model, problem, 6).isfinite().all()
    model.fit(*problem, epochs=4, progress=False)
    assert model.predict(problem.graph, problem.feat).isfinite().all()


def test_similarities_are_computed_once():
    calls = []
    model = scrambled(kernel=lambda a, b: calls.append(1) or (a * b).sum(dim=1))
    train(model, tiny(), 4)
    assert len(calls) == 1
    model.fit(*tiny(1), epochs=4, progress=False)
    assert len(calls) == 2


@pytest.mark.parametrize("as_numpy", [False, True])
@pytest.mark.parametrize(
    "edit",
    [
        lambda graph, feat: graph.add_edges(11, 3),
        lambda graph, feat: graph.remove_edges(torch.arange(10)),
        lambda graph, feat: feat.__setitem__(0, 7.0),
        lambda graph, feat: np.asarray(feat).__setitem__(0, 7.0),
    ],
)
def test_inputs_edited_between_steps_are_read_again(edit, as_numpy):
    model, (graph, feat, labels, mask) = scrambled(), tiny()
    feat = feat.numpy() if as_numpy else feat

    def loss(model):
        torch.manual_seed(0)
        return Trace_ELBO().loss(model.model, model.guide, graph, feat, labels, mask)

    before = loss(model)
    edit(graph, feat)
    assert before != loss(model) == loss(copy.deepcopy(model))


def test_training_works_after_a_pass_in_inference_mode():
    model, problem = scrambled().train(), tiny()
    with torch.inference_mode():
        model(problem.graph, problem.feat)
    assert train(model, problem, 1).isfinite().all()
