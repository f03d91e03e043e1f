"""``DepthGNN``'s network once for each fold of the labels, under one posterior over the hops."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Inputs, Labelled
from dgl_bayes_gsl.depth.gnn import DepthGNN
from dgl_bayes_gsl.depth.linear import sticks_for_diffusion
from dgl_bayes_gsl.depth.networks import make_network
from dgl_bayes_gsl.training.baseline import RidgeBaseline
from dgl_bayes_gsl.training.options import Settings
from dgl_bayes_gsl.training.side_by_side import SideBySide, train_together

_STICK_STEPS = 30


def fit_networks(
    model: DepthGNN, inputs: Inputs, trains: Sequence[Labelled], settings: Settings, summary: Tensor
) -> list[dict[str, Tensor]]:
    """Fit the sticks and the kernel of a new ``model``, and return a network's state for each fold.

    The folds share those two, which have too few numbers to remember a label. The ridge baseline
    reads ``summary``, a dense row for each node.
    """
    options, process, count = model.options, model.process, len(trains)
    model.likelihood.adapt(trains[0].labels)
    graph = model._prepare(inputs._replace(graph=model._edges(inputs.graph)))
    model.scaler.adopt(graph.scaling)
    rows = Inputs(graph.edges, summary if summary.shape[1] else graph.feat)
    baseline = RidgeBaseline(rows, trains[0], model.likelihood, options.truncation)
    linear = sticks_for_diffusion(
        baseline, model.likelihood, options, _STICK_STEPS, options.has_own_path
    )
    process.sticks.load_state_dict(linear.sticks.state_dict())
    prior, networks = linear.sticks.posterior(), SideBySide([make_network(options) for _ in trains])
    wide = networks.wide

    def draw() -> tuple[Tensor, Tensor]:
        # The rate of the features' noise is shared too, and so are the rewards for it.
        shared = (count - 1) * wide.encoder.noise_log_prior() - count * process.kl(prior)
        return wide(graph, process.draw_masks(graph)), wide.log_prior() + shared

    parameters = [*wide.parameters(), *process.parameters()]
    followed = torch.cat([*map(linear.outputs_for, trains)], dim=1)
    train_together(draw, parameters, trains, model.likelihood, settings, followed=followed)
    return networks.states()
