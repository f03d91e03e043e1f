"""Roots of the Hessians of torch's loss modules, with the options that BackPACK leaves out."""

import copy

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.roots import sigmoid_root, softmax_root

LOSSES = nn.CrossEntropyLoss, nn.BCEWithLogitsLoss, nn.MSELoss


@torch.no_grad()
def loss_root(
    loss: nn.Module, outputs: Tensor, targets: Tensor, upstream: Tensor, rows: Tensor
) -> Tensor:
    """``(S, K, C)`` rows times the root of one of ``LOSSES``, whose gradient is ``upstream``."""
    if (upstream < 0).any():
        raise ValueError("A loss enters with a negative weight, so its Hessian has no root.")
    unreduced = copy.copy(loss)
    unreduced.reduction = "none"  # type: ignore[assignment]
    if isinstance(loss, nn.MSELoss):
        if targets.shape != outputs.shape:
            raise ValueError(
                f"The targets have shape {tuple(targets.shape)} and the outputs "
                f"{tuple(outputs.shape)}, which MSELoss would broadcast."
            )
        root = rows * 2**0.5
    else:
        times_root = softmax_root if isinstance(loss, nn.CrossEntropyLoss) else sigmoid_root
        root = times_root(unreduced.forward, outputs, targets, rows)
    if loss.reduction == "mean":
        upstream = upstream / _divisor(loss, outputs, targets)
    return root * upstream.sqrt().reshape(len(upstream) if upstream.ndim else 1, 1, -1)


def _divisor(loss: nn.Module, outputs: Tensor, targets: Tensor) -> Tensor | int:
    """What a mean divides the sum by."""
    if not isinstance(loss, nn.CrossEntropyLoss):
        return outputs.numel()
    if targets.is_floating_point():
        return len(outputs)
    seen = targets[targets != loss.ignore_index]
    return max(len(seen), 1) if loss.weight is None or not len(seen) else loss.weight[seen].sum()
