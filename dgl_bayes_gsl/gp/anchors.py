"""Inducing points that give away no unlabelled node's columns.

A file holds the anchors, and the mean over a node's only neighbour is that neighbour's row.
"""

from collections.abc import Collection

import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.gp.kernel import Blocks

# The regression that is kept has one direction for so many anchors, so it follows none of them.
_ANCHORS_PER_DIRECTION = 16
_ROUNDING = 1e-2


def disguised(anchors: Blocks, private: Collection[str]) -> Blocks:
    """In the ``private`` blocks, the rows are replaced by made-up ones that vary as they do.

    Those keep only their regression on the other blocks, and the covariance around it.
    """
    hidden = {name: rows for name, rows in anchors.items() if name in private}
    if not hidden:
        return anchors
    rows = torch.cat([*hidden.values()], dim=1)
    public = torch.cat([rows for name, rows in anchors.items() if name not in private], dim=1)
    leading = _components(public.T)[: len(rows) // _ANCHORS_PER_DIRECTION]
    basis = F.normalize(leading[leading.norm(dim=1) > _ROUNDING * leading.norm()])
    explained = basis.T @ (basis @ rows)
    components = _components(rows - explained)
    noise = torch.randn(len(rows), len(components), generator=torch.Generator().manual_seed(0))
    made_up = explained + torch.linalg.qr(noise).Q @ components
    widths = [block.shape[1] for block in hidden.values()]
    found = dict(zip(hidden, made_up.split(widths, dim=1), strict=True))
    if len(rows) >= _ANCHORS_PER_DIRECTION:
        return anchors | found
    # Nothing ties the two parts together, so each gets anchors of its own.
    return {
        name: torch.cat([0 * own, found[name]] if name in found else [own, 0 * own])
        for name, own in anchors.items()
    }


def _components(rows: Tensor) -> Tensor:
    """``Σ Vᵀ`` of their singular value decomposition, with signs that depend on nothing else."""
    matrix, is_wide = rows.double().numpy(), len(rows) < rows.shape[1]
    # torch's solver may fail on many equal eigenvalues, as repeated columns give.
    values, vectors = scipy.linalg.eigh(matrix @ matrix.T if is_wide else matrix.T @ matrix)
    components = vectors.T @ matrix if is_wide else (vectors * values.clip(min=0) ** 0.5).T
    components = torch.from_numpy(components).flip(0)
    return (components * components.sum(dim=1, keepdim=True).sign()).to(rows)
