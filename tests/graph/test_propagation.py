import dgl
import pytest
import torch

from dgl_bayes_gsl.graph.edges import merge_edges
from dgl_bayes_gsl.graph.propagation import in_cache_order, weighted_sum


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(("width", "n_edges"), [(1, 9), (4, 50), (7, 9), (3, 0)])
def test_equals_a_dense_product_with_two_right_derivatives(width, n_edges, idtype):
    torch.manual_seed(0)
    src, dst = torch.randint(5, (2, n_edges))
    graph = dgl.graph((src, dst), num_nodes=6, idtype=idtype)
    weight = torch.rand(n_edges).double().requires_grad_()
    state = torch.randn(width, 6).double().T.requires_grad_()
    dense = torch.zeros(6, 6).double().index_put((dst, src), weight, accumulate=True)
    torch.testing.assert_close(weighted_sum(graph, weight, state), dense @ state)
    assert torch.autograd.gradcheck(lambda *x: weighted_sum(graph, *x), (weight, state))
    assert torch.autograd.gradgradcheck(lambda *x: weighted_sum(graph, *x), (weight, state))


def test_sizes_that_the_compiled_loop_would_overrun_are_refused():
    with pytest.raises(ValueError, match="one row a source"):
        weighted_sum(dgl.graph(([0], [3])), torch.ones(1), torch.ones(3, 2))


def test_cache_order_keeps_each_edge_with_its_weight():
    torch.manual_seed(0)
    edges = merge_edges(*torch.randint(10**6, (2, 99)), torch.rand(99), 10**6, False)
    ordered = in_cache_order(edges)
    assert not torch.equal(ordered.src, edges.src)
    assert torch.equal(ordered.weight[ordered.keys.argsort()], edges.weight)
