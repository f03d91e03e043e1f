"""Features in any layout, against their dense form."""

import numpy as np
import pytest
import scipy.sparse
import torch

from dgl_bayes_gsl.data import FeatureScaler, read_features
from dgl_bayes_gsl.ops.sparse import compress, multiply, take_rows, to_scipy
from tests.depth import reference

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def mostly_zeros():
    """With a full, a mostly full and an empty column, and an empty row."""
    torch.manual_seed(0)
    feat = torch.randn(12, 60).double() * (torch.rand(12, 60) < 0.03)
    feat[:, 0], feat[:8, 1], feat[:, -1], feat[4] = torch.randn(12) + 5, 2, 0, 0
    return feat


def repeated_and_unsorted(feat):
    ends = feat.nonzero().flip(0).T
    ends, values = ends.repeat(1, 2), feat[tuple(ends)].repeat(2) / 2
    # A stored zero.
    ends, values = torch.cat([ends, torch.tensor([[4], [7]])], 1), torch.cat([values, feat[4, :1]])
    return torch.sparse_coo_tensor(ends, values, feat.shape)


@pytest.mark.parametrize(
    "convert",
    [
        torch.Tensor.to_sparse_coo,
        torch.Tensor.to_sparse_csr,
        torch.Tensor.to_sparse_csc,
        lambda feat: feat.to_sparse_bsr((2, 3)),
        lambda feat: feat.to_sparse_coo().requires_grad_(),
        repeated_and_unsorted,
        lambda feat: scipy.sparse.csc_matrix(feat.numpy()),
        lambda feat: scipy.sparse.lil_array(feat.numpy()),
    ],
)
def test_sparse_input_becomes_one_canonical_csr_tensor(convert):
    feat = mostly_zeros()
    actual, expected = read_features(convert(feat), 60, torch.ones(1)), feat.float().to_sparse_csr()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    torch.testing.assert_close(compress(feat.float()), expected, rtol=0, atol=0)


def test_sparse_input_too_large_to_be_dense_is_read_and_scaled():
    size = 300_000
    feat = read_features(scipy.sparse.identity(size), size, torch.ones(1))
    assert len(FeatureScaler(size)(feat).values()) == size


@pytest.mark.parametrize("convert", [lambda feat: feat, torch.Tensor.to_sparse_csr])
def test_the_node_of_a_bad_value_is_named(convert):
    feat = mostly_zeros()
    feat[5, 0] = torch.nan
    with pytest.raises(ValueError, match="row 5"):
        read_features(convert(feat), 60, feat)


def test_rows_and_scipy():
    feat, ids = mostly_zeros(), torch.tensor([7, 4, 7, 0])
    np.testing.assert_array_equal(to_scipy(compress(feat)).toarray(), feat)
    assert torch.equal(take_rows(compress(feat), ids).to_dense(), feat[ids])


def test_product_and_its_first_two_derivatives():
    feat = mostly_zeros()
    sparse, weight = compress(feat), torch.randn(2, 60).double().T.requires_grad_()
    product = multiply(sparse, weight)
    torch.testing.assert_close(product, feat @ weight)
    assert product.grad_fn.saved_tensors[0] is sparse
    assert torch.autograd.gradcheck(multiply, (sparse, weight), fast_mode=True)
    assert torch.autograd.gradgradcheck(multiply, (sparse, weight), fast_mode=True)
    with pytest.raises(ValueError, match="Cannot multiply"):
        multiply(sparse, weight[:5])


@pytest.mark.parametrize("columns", [60, 3])
def test_scaler_treats_both_layouts_alike(columns):
    feat, scaler = mostly_zeros()[:, :columns], FeatureScaler(columns).double()
    scaled = scaler(feat.to_sparse_csr())
    assert scaled.is_sparse_csr == (columns == 60)
    np.testing.assert_allclose(scaled.to_dense(), reference.scaled(feat), atol=1e-12)
    torch.testing.assert_close(scaled, scaler(feat), rtol=0, atol=0)
