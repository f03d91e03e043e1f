"""The evidence in the form that a scorer can climb while the network's weights stand still.

Its plain gradient mostly says how large the logits should be, which is the weights' business. A
scorer obeys by sharpening or smoothing the graph, whether or not that helps to classify.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.calibration import best_scale
from dgl_bayes_gsl.curvature.node_model import NodeModel, eval_mode
from dgl_bayes_gsl.distributed import summed
from dgl_bayes_gsl.graph.inputs import Labelled
from dgl_bayes_gsl.structure.network import Network


@torch.no_grad()
def most_probable_scale(
    network: Network, nodes: NodeModel, train: Labelled, prior_precision: float, distributed: bool
) -> float:
    """The factor on the logits at which the likelihood and the weights' prior balance.

    Laplace's method expands around a mode, which training with dropout misses. Scaling both layers
    of a network by √s scales its logits and its squared norm by s.
    """
    weights = [weight for weight in nodes.parameters() if weight.requires_grad]
    penalty = prior_precision * sum(float(weight.square().sum()) for weight in weights) / 2
    with eval_mode(nodes):
        # A process may have no labels.
        logits = network.logits(nodes, train.ids) if len(train.ids) else weights[0].new_empty(0, 1)

    def loss(scale: float) -> float:
        misfit = F.cross_entropy(logits.double() * scale, train.labels, reduction="sum")
        return float(summed(misfit) if distributed else misfit) + scale * penalty

    return best_scale(loss)


def tempered_evidence(laplace: Any, scale: float) -> Tensor:
    """The Occam term, and the likelihood at the power that leaves no gain in larger logits.

    With the logarithm of the logits' size, the likelihood rises by the prior's penalty, since
    ``scale`` balances the two, and the Occam term falls by the effective number of parameters.

    Args:
        laplace: Of the network with its logits times ``scale``. Its prior precision requires grad.
        scale: The ``most_probable_scale``.
    """
    log_det, precision = laplace.log_det_ratio, laplace.prior_precision
    (slope,) = torch.autograd.grad(log_det, precision, retain_graph=True)
    n_effective, penalty = -slope @ precision, scale * laplace.scatter / 2
    power = (n_effective / penalty).detach().nan_to_num(posinf=0)
    return power * laplace.log_likelihood - log_det / 2
