"""The evidence in the form that a scorer can climb while the network's weights stand still.

Its plain gradient mostly says how large the logits should be, which is the weights' business. A
scorer obeys by sharpening or smoothing the graph, whether or not that helps to classify.
"""

from functools import reduce
from typing import Any

import torch
from laplace.utils import KronDecomposed
from torch import Tensor


def tempered_evidence(laplace: Any, scale: float) -> Tensor:
    """The Occam term, and the likelihood at the power that leaves no gain in larger logits.

    Logits larger by 1 % raise the likelihood by 1 % of the prior's penalty, since ``scale``
    balances the two. They lower the Occam term by 1 % of the effective number of parameters.

    Args:
        laplace: Of the network with its logits times ``scale``, under one prior precision.
        scale: The factor at which the likelihood and the prior balance.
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
