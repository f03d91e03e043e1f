"""The evidence in the form that a scorer can climb while the network's weights stand still.

Its plain gradient mostly says how large the logits should be, which is the weights' business. A
scorer obeys by sharpening or smoothing the graph, whether or not that helps to classify.
"""

from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from laplace.utils import KronDecomposed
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

    Laplace's method expands around a mode, which training with dropout misses. The penalty is that
    of two layers: scaling both by √s scales the logits and the weights' squared norm by s.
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

    Logits larger by 1 % raise the likelihood by 1 % of the prior's penalty, since ``scale``
    balances the two. They lower the Occam term by 1 % of the effective number of parameters.

    Args:
        laplace: Of the network with its logits times ``scale``, under one prior precision.
        scale: The ``most_probable_scale``.
    """
    with torch.no_grad():
        values = _eigenvalues(laplace.H)
        n_effective = (values / (values + laplace.prior_precision)).sum()
        power = (n_effective / (scale * laplace.scatter / 2)).nan_to_num(posinf=0)
    return power * laplace.log_likelihood - laplace.log_det_ratio / 2


def _eigenvalues(curvature: Tensor | KronDecomposed) -> Tensor:
    if isinstance(curvature, KronDecomposed):
        return torch.cat([reduce(torch.kron, block) for block in curvature.eigenvalues])
    return curvature if curvature.ndim == 1 else torch.linalg.eigvalsh(curvature).clamp(min=0)
