"""What ``DepthGNN.fit`` optimises and how it finishes."""

from collections.abc import Callable

import torch
from pyro.infer import TraceMeanField_ELBO
from torch import Tensor

from dgl_bayes_gsl.depth.calibration import fit_logit_scale
from dgl_bayes_gsl.depth.consistency import Consistency
from dgl_bayes_gsl.depth.prepared import PreparedGraph
from dgl_bayes_gsl.depth.program import Program
from dgl_bayes_gsl.depth.sites import factor
from dgl_bayes_gsl.graph.inputs import Labelled


def objective(
    program: Program,
    graph: PreparedGraph,
    train: Labelled,
    consistency: Consistency,
    n_particles: int,
) -> Callable[[], Tensor]:
    """A fresh estimate, at each call, of the negative ELBO less the consistency reward."""

    def model() -> None:
        logits = program.model(graph, *train, score_masks=False)
        factor("consistency", consistency(logits))

    def guide() -> None:
        program.guide(graph, score_masks=False)

    # The same bound as Trace_ELBO's, with the sticks' KL in closed form.
    elbo = TraceMeanField_ELBO(n_particles)
    return lambda: elbo.differentiable_loss(model, guide)


@torch.no_grad()
def calibrate_on(program: Program, graph: PreparedGraph, validation: Labelled) -> None:
    """Rescale the logits so that the predictive fits the validation labels."""
    draws = program.draw_logits(graph, program.process.options.n_samples, seed=0)
    logits = torch.stack([logits[validation.ids] for logits in draws])
    program.logit_scale *= fit_logit_scale(logits, validation.labels, program.target)
