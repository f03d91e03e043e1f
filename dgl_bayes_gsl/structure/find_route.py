"""Find how to give a network edge weights so that an edge of weight 0 acts as no edge."""

from functools import partial

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.calling import takes_edges
from dgl_bayes_gsl.curvature.weighing_trial import WeighingTrial
from dgl_bayes_gsl.data import Batching, Graph, Inputs
from dgl_bayes_gsl.nn.hop import DEGREE_POWERS
from dgl_bayes_gsl.structure.network import Network


def find_route(gnn: nn.Module, given: Inputs, n_classes: int, n_blocks: int) -> str:
    """One of ``ROUTES``. ``gnn`` takes a list of ``n_blocks`` blocks, or a graph if that is 0.

    A network that reads weights gets them if it treats them rightly. Otherwise they act on its
    messages.
    """
    if takes_edges(gnn):
        return "normalised"
    feat, batching = given.feat.to(given.graph.weight.dtype), Batching([-1] * n_blocks or None)
    trial = WeighingTrial(Network(gnn, feat, "messages", batching).on(given.graph))
    with torch.no_grad():
        width = trial.outputs(trial.run_without_zeros).shape[1]
    if width != n_classes:
        raise ValueError(f"gnn must return logits of shape (N, {n_classes}), not (N, {width}).")
    if trial.reads_weights() and (norm := _norm(trial, feat, batching)):
        return norm
    trial.check_weighing()
    return "messages"


def _norm(trial: WeighingTrial, feat: Tensor, batching: Batching) -> str | None:
    """The one for which ``reweight_for_norm`` makes a weight of 0 no edge, if there is one."""
    edges, kept = trial.edges, trial.edges.where(trial.weight > 0)

    def outputs(norm: str, graph: Graph) -> Tensor:
        return Network(trial.gnn, feat, norm, batching).on(graph)(trial.ids)

    def mismatch(norm: str) -> float:
        return trial.mismatch(partial(outputs, norm, edges), partial(outputs, norm, kept))

    try:
        norm = min(DEGREE_POWERS, key=mismatch)
    except Exception:  # It refuses a weight of 0, and each library has its own way to.
        return None
    ones = torch.ones_like(trial.weight)
    learns = trial.depends_on(lambda weight: outputs(norm, edges.with_weight(weight)), ones)
    return norm if learns and mismatch(norm) <= 1 else None
