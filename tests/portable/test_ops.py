"""Each operation's compiled and plain forms against brute force in float64, with gradients."""

from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from dgl_bayes_gsl.ops import compiled, edge_sums
from dgl_bayes_gsl.ops.csr import Csr
from dgl_bayes_gsl.ops.exchange import exchange
from dgl_bayes_gsl.ops.field_squares import field_products, field_squares
from dgl_bayes_gsl.ops.gram import separable_gram
from dgl_bayes_gsl.ops.gram_squares import gram_squares
from dgl_bayes_gsl.ops.masks import draw_mask
from dgl_bayes_gsl.ops.noise import plain_random_bits, scale_some
from dgl_bayes_gsl.ops.signals import pair_signals
from dgl_bayes_gsl.ops.sparse import compress, multiply

N = 9


def rand(*shape, share=1.0):
    """Random numbers, of which about this share is not zero."""
    return torch.randn(shape, dtype=torch.float64) * (torch.rand(shape) < share)


def plain_forms():
    return patch.object(compiled, "COMPILED_DTYPES", ())


def outcome(function, device, varied, fixed):
    """The value, and the gradients of a random projection of it, on the CPU."""
    leaves = [tensor.to(device, copy=True).requires_grad_() for tensor in varied]
    value = function(*leaves, *(tensor.to(device) for tensor in fixed))
    assert value.device == device
    upstream = torch.randn(value.shape, generator=torch.Generator().manual_seed(1)).to(value)
    gradients = torch.autograd.grad(value, leaves, upstream) if leaves else ()
    return [tensor.cpu() for tensor in (value, *gradients)]


def check(operation, brute_force, device, varied, fixed=()):
    cpu = torch.device("cpu")
    expected = outcome(brute_force, cpu, varied, fixed)
    assert all(tensor.any() for tensor in expected)
    assert_close(outcome(operation, cpu, varied, fixed), expected, rtol=1e-9, atol=1e-10)
    with plain_forms():
        assert_close(outcome(operation, device, varied, fixed), expected, rtol=1e-9, atol=1e-10)


def dense(weight, src, dst):
    return weight.new_zeros(N, N).index_put((dst, src), weight, accumulate=True)


@pytest.mark.parametrize("width", [1, 7, 16])
def test_sums_and_products_along_edges(width, device, monkeypatch):
    monkeypatch.setattr(edge_sums, "_ENTRIES_AT_ONCE", 20)
    ends = torch.randint(N, (2, 40))
    check(
        lambda state, weight, src, dst: edge_sums.weighted_sum(state, weight, src, dst, N),
        lambda state, *edges: dense(*edges) @ state,
        *(device, [rand(N, width), rand(40, share=0.7)], ends),
    )
    check(
        edge_sums.edge_products,
        lambda at_src, at_dst, src, dst: (at_src @ at_dst.T)[src, dst],
        *(device, [rand(N, width), rand(N, width)], ends),
    )


@pytest.mark.parametrize("n_edges", [0, 12])
def test_plain_sums_have_second_derivatives(n_edges, device, plain):
    src, dst = torch.randint(N, (2, n_edges)).to(device)
    leaves = [part.to(device).requires_grad_() for part in (rand(N, 2), rand(n_edges))]
    assert torch.autograd.gradgradcheck(
        lambda *x: edge_sums.weighted_sum(*x, src, dst, N), leaves, nondet_tol=1e-12
    )


def test_sparse_features_times_weights(device):
    def product(weight, feat):
        assert compress(feat).is_sparse_csr
        return multiply(compress(feat), weight)

    check(
        product,
        lambda weight, feat: feat @ weight,
        device,
        [rand(30, 3)],
        [rand(N, 30, share=0.05)],
    )


@pytest.mark.parametrize("share", [0.05, 0.6])
def test_compressed_rows_times_a_matrix(share, device):
    matrix = rand(N, 30, share=share)
    check(
        lambda value, other, matrix: Csr.nonzeros(matrix).with_values(value) @ other,
        lambda value, other, matrix: matrix.masked_scatter(matrix != 0, value) @ other,
        *(device, [matrix[matrix != 0], rand(30, 3)], [matrix]),
    )


def test_exchange(device):
    def brute_force(conductance, state, scale, src, dst):
        links = dense(conductance, src, dst) + dense(conductance, dst, src)
        return state - scale.diag() @ (links.sum(1).diag() - links) @ scale.diag() @ state

    check(
        lambda conductance, state, scale, src, dst: exchange(src, dst, scale, conductance, state),
        *(brute_force, device, [rand(30).abs(), rand(N, 5)], [rand(N), *torch.randint(N, (2, 30))]),
    )


def fields():
    """Four samples' pairs, one sample with none, and inputs that hold every entry."""
    return torch.tensor([0, 3, 3, 4, 10]), torch.randint(N, (10,)), rand(N, 6, share=0.5)


def sample_gradients(body, inputs, ptr, row):
    spans = map(slice, ptr[:-1], ptr[1:])
    return torch.stack([torch.tensordot(inputs[row[s]].T, body[s], dims=1) for s in spans])


def test_field_squares(device):
    ptr, row, inputs = fields()
    body = rand(10, 3) * (torch.arange(10) != 5)[:, None]
    check(
        lambda gain, body, x, ptr, row: field_squares(ptr, row, body, gain, Csr.full(x)),
        lambda gain, *parts: (gain[:, None] * sample_gradients(*parts).square()).sum(0),
        *(device, [rand(4, 3), body, inputs], [ptr, row]),
    )


def test_field_products(device):
    def brute_force(variance, *parts):
        gradients = sample_gradients(*parts)
        return torch.einsum("dh,idch,idkh->ickh", variance, gradients, gradients)

    ptr, row, inputs = fields()
    check(
        lambda var, body, x, ptr, row: field_products(ptr, row, body, Csr.nonzeros(x), var),
        *(brute_force, device, [], [rand(6, 3), rand(10, 2, 3), inputs, ptr, row]),
    )


def test_separable_gram(device):
    def brute_force(reach, root, basis):
        factor = torch.einsum("ij,ikc,jch->ikjh", reach, root, basis)
        return torch.einsum("ikjh,iklh->jlh", factor, factor)

    def operation(*parts):
        gram = separable_gram(*parts)
        return (gram + gram.transpose(0, 1)) / 2  # Its gradient must be symmetric.

    check(operation, brute_force, device, [rand(4, N, share=0.5), rand(4, 2, 3), rand(N, 3, 5)])


@pytest.mark.parametrize("share", [None, 0.03, 0.6])
def test_gram_squares(share, device):
    def operation(factor, *parts):
        links = None if share is None else parts[0]
        gram = torch.einsum("ijh,ikh->jkh", factor, factor)
        return gram_squares(gram, links, Csr.nonzeros(parts[-1]))

    def brute_force(factor, *parts):
        inputs = parts[0] if share is None else parts[0] @ parts[1]
        return torch.einsum("ijh,jd->idh", factor, inputs).square().sum(0)

    links = [] if share is None else [rand(20, 20, share=share)]
    check(operation, brute_force, device, [rand(4, 20, 3), *links], [rand(20, 6, share=0.5)])


@pytest.mark.parametrize("temperature", [0.1, 0.7])
def test_relaxed_masks(temperature, device):
    def brute_force(pi, importance, ids):
        uniform = ((plain_random_bits(2**40 + 5, ids) >> 9).double() + 0.5) / 2**23
        keep = (pi * importance).clamp(max=1 - 2**-52)
        return ((keep.logit() + uniform.logit()) / temperature).sigmoid()

    def operation(pi, importance, ids):
        return draw_mask(pi, importance, temperature, 2**40 + 5, ids)

    varied = [torch.tensor(0.6).double(), 2 * torch.rand(200).double()]
    check(operation, brute_force, device, varied, [torch.randperm(1000)[:200]])
    check(lambda pi, x, _: operation(pi, x, None), brute_force, device, varied, [torch.arange(200)])


def test_noise_is_the_same_in_both_forms_and_has_its_rate(device):
    def draw(device):
        torch.manual_seed(3)
        return scale_some(torch.ones(100, 200, device=device), 0.3, 5.0)

    expected = draw("cpu")
    with plain_forms():
        assert_close(draw(device), expected.to(device))
    assert expected.unique().tolist() == [1, 5]
    assert float((expected == 5).double().mean()) == pytest.approx(0.3, abs=0.01)


def test_pair_signals(device):
    def brute_force(own, links, src, dst):
        smooth = F.normalize(links @ own + own)
        smooth, rows = F.normalize(links @ smooth + smooth), []
        for i, j in zip(src, dst, strict=True):
            rest_i, rest_j = (
                F.normalize(links[a].index_fill(0, b, 0) @ own, dim=0) for a, b in ((i, j), (j, i))
            )
            across, common = (rest_i @ own[j] + rest_j @ own[i]) / 2, links[i] @ links[j] > 0
            rows.append([own[i] @ own[j], rest_i @ rest_j, across, smooth[i] @ smooth[j], common])
        return torch.tensor(rows, dtype=torch.float64)

    upper = rand(N, N, share=0.3).abs().triu(1)
    check(
        lambda own, links, src, dst: pair_signals(src, dst, own, Csr.nonzeros(links), 1e-9),
        *(brute_force, device, []),
        [F.normalize(rand(N, 4)), upper + upper.T, *torch.combinations(torch.arange(N)).T],
    )
