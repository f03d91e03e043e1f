"""Ridge regression, with each target's exact leave-one-out prediction in closed form."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

#: The penalties tried, beside rows of mean square length 1.
PENALTIES = 0.01, 0.1, 0.3, 1, 3, 10, 100
# A large constant column is an intercept that the penalty hardly touches. The first serves at a
# given penalty, and the second in a search of ``PENALTIES``.
_INTERCEPT, _SEARCH_INTERCEPT = 3.0, 10.0


class Ridge(NamedTuple):
    """A ridge regression, and its ``(n, C)`` predictions of each target from all the others."""

    slopes: Tensor
    offset: Tensor
    left_out: Tensor


def ridge(
    rows: Tensor, targets: Tensor, weight: Tensor, penalty: Tensor | float, at: Tensor | None = None
) -> Ridge:
    """Regress ``targets`` on standardised ``rows``, differentiably in the rows and the penalty.

    With ``at``, each left-out prediction is made from its node's ``(..., n, width)`` rows there.
    """
    centre = rows.mean(dim=0)
    length = root_mean_square(rows - centre) * len(centre) ** 0.5

    def design_of(rows: Tensor) -> Tensor:
        return F.pad((rows - rows.mean(dim=-2, keepdim=True)) / length, (0, 1), value=_INTERCEPT)

    design = design_of(rows)
    weighted = design.T * weight
    gram = weighted @ design + penalty * torch.eye(len(weighted)).to(design)
    solved = torch.linalg.solve(gram, weighted)
    coefficients, leverage = solved @ targets, (design * solved.T).sum(dim=1, keepdim=True)
    errors = (targets - design @ coefficients) / (1 - leverage)
    left_out = targets - errors
    if at is not None:
        asked = design_of(at)
        left_out = asked @ coefficients - (asked * solved.T).sum(dim=-1, keepdim=True) * errors
    slopes = coefficients[:-1] / length
    return Ridge(slopes, _INTERCEPT * coefficients[-1] - centre @ slopes, left_out)


def left_out_errors(rows: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    """``(n, C)``: each target less its ridge prediction from the others, at the best penalty."""
    root = weight.double().sqrt()[:, None]
    design = F.pad(standardised(rows.double()), (0, 1), value=_SEARCH_INTERCEPT)
    vectors, values, _ = torch.linalg.svd(root * design, full_matrices=False)
    return _least_errors(values.square(), vectors, root * targets) / root


def kernel_left_out_errors(kernel: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    """``left_out_errors`` for an ``(n, n)`` kernel whose diagonal has mean 1."""
    root = weight.sqrt()[:, None]
    values, vectors = torch.linalg.eigh(root * (kernel + _SEARCH_INTERCEPT**2) * root.T)
    return _least_errors(values, vectors, root * targets) / root


def standardised(rows: Tensor) -> Tensor:
    """Centred, and of mean square length 1."""
    rows = rows - rows.mean(dim=0)
    return rows / rows.square().sum(dim=1).mean().sqrt().clamp(min=1e-30)


def root_mean_square(values: Tensor) -> Tensor:
    """Never 0, where its gradient would not be finite."""
    return (values.square().mean() + 1e-20).sqrt()


def _least_errors(values: Tensor, vectors: Tensor, targets: Tensor) -> Tensor:
    """One eigendecomposition of the kernel gives the leave-one-out errors at every penalty."""
    projected, squares, candidates = vectors.T @ targets, vectors.square(), []
    for penalty in PENALTIES:
        kept = values / (values + penalty)
        residuals = targets - (vectors * kept) @ projected
        candidates.append(residuals / (1 - squares @ kept)[:, None])
    return min(candidates, key=lambda errors: float(errors.square().sum()))
