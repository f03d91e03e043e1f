"""Store features in the layout that multiplies fastest."""

import warnings

from torch import Tensor

# Measured break-even of a CSR product and its gradient against the dense ones.
_MAX_SPARSE_DENSITY = 0.1


def compress(feat: Tensor) -> Tensor:
    """``feat`` as a CSR tensor if it is mostly zeros. ``nn.Linear`` takes either layout."""
    if feat.count_nonzero() > _MAX_SPARSE_DENSITY * feat.numel():
        return feat
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return feat.to_sparse_csr()
