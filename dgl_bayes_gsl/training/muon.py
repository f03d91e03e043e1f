"""An optimiser under which a deep, narrow network needs half of Adam's epochs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.training.fit import descend, fused_adam

_MOMENTUM, _ADAM_BETAS = 0.9, (0.9, 0.99)
# An orthogonal step has small entries, so it is taken at this many times Adam's rate.
_PACE = 2.0
# Directions with less than this share of the leading singular value are mostly rounding.
_FAINT = 1e-4


class Muon:
    """Orthogonalised momentum for ``matrices`` of one shape, and Adam for the other parameters.

    After Jordan et al., "Muon: An optimizer for hidden layers in neural networks". torch has it
    only in recent releases, and computes in bfloat16, which most CPUs emulate.
    """

    def __init__(self, network: nn.Module, matrices: Sequence[Tensor]) -> None:
        others = [p for p in network.parameters() if all(p is not m for m in matrices)]
        self._adam = fused_adam(others, betas=_ADAM_BETAS)
        self._matrices, self._momentum = matrices, torch.zeros(())

    def descend(self, loss: Tensor, rate: float) -> None:
        """Take one step, unless the loss is not finite."""
        self._adam.param_groups[0]["lr"] = rate
        descend(self._adam, loss)
        gradients = torch.stack([m.grad for m in self._matrices if m.grad is not None])
        self._momentum = gradients + _MOMENTUM * self._momentum
        ahead = gradients + _MOMENTUM * self._momentum
        left, values, right = torch.linalg.svd(ahead, full_matrices=False)
        signs = (values / (values + _FAINT * values[:, :1])).nan_to_num()
        for matrix, step in zip(self._matrices, left * signs[:, None] @ right, strict=True):
            matrix.data.sub_(step, alpha=_PACE * rate)
            matrix.grad = None
