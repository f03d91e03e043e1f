"""Networks that are trained as one wide network, and the optimiser of the residual network."""

import copy

import pytest
import torch

from dgl_bayes_gsl import LAG, DepthGNN
from dgl_bayes_gsl.data import Graph, Inputs, Labelled
from dgl_bayes_gsl.depth import Consistency
from dgl_bayes_gsl.depth.folds import fit_networks as fit_depth_networks
from dgl_bayes_gsl.likelihoods import LIKELIHOODS
from dgl_bayes_gsl.randomness import seeded
from dgl_bayes_gsl.structure.diffusion import DiffusionNet
from dgl_bayes_gsl.training.muon import Muon
from dgl_bayes_gsl.training.options import Settings
from dgl_bayes_gsl.training.side_by_side import SideBySide, train_together

N, C = 40, 3
GRAPH = Graph(*torch.randint(N, (2, 120)), torch.rand(120).double() / 3, N)
FEAT = torch.randn(N, 5).double()
LABELS = {
    "classification": torch.arange(N) % C,
    "multilabel": (torch.rand(N, C) < 0.4).double(),
    "regression": torch.randn(N, C).double(),
}
FOLDS = torch.arange(20), torch.arange(10, 30)
SETTINGS = Settings(epochs=6, lr=0.05, consistency=2.0, calibrate=False, distributed=False)


@pytest.mark.parametrize("kind", LABELS)
def test_each_network_ends_as_if_it_had_been_trained_alone(kind):
    likelihood, options = LIKELIHOODS[kind](C).double(), LAG(5, C, hidden=4, dropout=0).options
    likelihood.adapt(LABELS[kind])
    networks = [DiffusionNet(options).double() for _ in FOLDS]
    trains = [Labelled(ids, LABELS[kind][ids], torch.rand(len(ids)).double()) for ids in FOLDS]
    together = SideBySide(networks)
    parameters = [*together.wide.parameters()]
    train_together(
        lambda: (together.wide(GRAPH, FEAT), 0), parameters, trains, likelihood, SETTINGS, 0.1
    )

    for network, train, state in zip(networks, trains, together.states(), strict=True):
        optimiser = torch.optim.Adam(network.parameters(), weight_decay=0.1)
        consistency = Consistency(len(train.ids), 2.0, 3, likelihood=likelihood)
        for epoch in range(1, 7):
            optimiser.param_groups[0]["lr"] = SETTINGS.lr_at(epoch)
            optimiser.zero_grad()
            outputs = network(GRAPH, FEAT)
            (
                -train.log_likelihood(likelihood, outputs[train.ids]) - consistency(outputs)
            ).backward()
            optimiser.step()
        torch.testing.assert_close(state, dict(network.state_dict()), atol=1e-6, rtol=0)


def test_a_depth_network_learns_its_own_labels_and_none_of_the_others():
    feat, labels = torch.eye(N), torch.randint(2, (N,))
    inputs = Inputs(Graph(*torch.zeros(2, 0, dtype=torch.long), torch.zeros(0), N), feat)
    trains = [Labelled(ids, labels[ids], torch.ones(20)) for ids in torch.arange(N).split(20)]
    settings = Settings(**SETTINGS.values | {"epochs": 60})
    with seeded(0):
        model = DepthGNN(N, 2, truncation=2, hidden=16).eval()
        states = fit_depth_networks(model, inputs, trains, settings, torch.zeros(0, 0))
    for state, own, other in zip(states, trains, trains[::-1], strict=True):
        model.network.load_state_dict(state)
        is_right = model(inputs.graph, feat).argmax(dim=1) == labels
        assert is_right[own.ids].float().mean() > 0.9
        assert is_right[other.ids].float().mean() < 0.8


def test_muon_steps_along_the_orthogonal_factor_of_the_gradient():
    layer, slope = torch.nn.Linear(5, 3).double(), torch.randn(3, 5).double()
    before = copy.deepcopy(layer)
    Muon(layer, [layer.weight]).descend((layer.weight * slope).sum() + layer.bias.sum(), 0.1)
    values, vectors = torch.linalg.eigh(slope @ slope.T)
    polar = vectors / values.sqrt() @ vectors.T @ slope
    torch.testing.assert_close(before.weight - layer.weight, 0.2 * polar, atol=1e-3, rtol=0)
    torch.testing.assert_close(before.bias - layer.bias, torch.full((3,), 0.1).double())
