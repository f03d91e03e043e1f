import copy

import dgl
import pytest
import torch

from dgl_bayes_gsl import LAG
from dgl_bayes_gsl.data import list_edges
from dgl_bayes_gsl.nn.hop import degree_scale, hop


def weighted_sum(graph, weight, state):
    return hop(list_edges(graph, None, weight), state)


def normalised(graph, weight):
    return weight * degree_scale(list_edges(graph, None), weight)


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


@pytest.mark.parametrize("inner", [0, 1])
def test_a_pass_for_one_input_can_be_differentiated_for_the_other(inner):
    torch.manual_seed(0)
    src, dst = torch.randint(5, (2, 9))
    leaves = [torch.rand(shape).double().requires_grad_() for shape in ((9,), (5, 3))]

    def mixed(product):
        weight, state = inputs = [leaf.sin() for leaf in leaves]
        total = product(weight, state).square().sum()
        (first,) = torch.autograd.grad(total, inputs[inner], create_graph=True)
        return torch.autograd.grad(first.square().sum(), leaves[1 - inner])

    graph, zeros = dgl.graph((src, dst), num_nodes=5), torch.zeros(5, 5).double()
    expected = mixed(lambda w, state: zeros.index_put((dst, src), w, accumulate=True) @ state)
    torch.testing.assert_close(mixed(lambda *x: weighted_sum(graph, *x)), expected)


def test_follows_a_graph_that_is_changed_in_place():
    graph, state = dgl.graph(([0], [1])), torch.tensor([[1.0], [2.0]], requires_grad=True)
    with torch.inference_mode():
        weighted_sum(graph, torch.ones(1), state)
    assert weighted_sum(graph, torch.ones(1), state).flatten().tolist() == [0, 1]
    graph.remove_edges(0)
    graph.add_edges(1, 0)
    assert weighted_sum(graph, torch.ones(1), state).flatten().tolist() == [2, 0]


@pytest.mark.parametrize(("dtype", "atol"), [(torch.float64, 1e-12), (torch.bfloat16, 0.03)])
def test_normalised_divides_by_both_weighted_degrees(dtype, atol):
    torch.manual_seed(0)
    src, dst = torch.randint(5, (2, 12))
    graph, weight = dgl.graph((src, dst), num_nodes=6), torch.rand(12).double() * (src != 0)
    dense = torch.zeros(6, 6).double().index_put((dst, src), weight, accumulate=True)
    expected = (weight / (dense.sum(0)[src] * dense.sum(1)[dst]).sqrt()).nan_to_num()
    actual = normalised(graph, weight.to(dtype)).double()
    torch.testing.assert_close(actual, expected, atol=atol, rtol=0)
    assert torch.autograd.gradcheck(lambda w: normalised(graph, w), (weight + 1).requires_grad_())


def test_sizes_that_the_compiled_loop_would_overrun_are_refused():
    with pytest.raises(ValueError, match="one row a source"):
        weighted_sum(dgl.graph(([0], [3])), torch.ones(1), torch.ones(3, 2))


def test_cache_order_keeps_each_edge_with_its_weight(monkeypatch):
    torch.manual_seed(0)
    graph, feat, weight = dgl.rand_graph(20, 60), torch.randn(20, 3), torch.rand(60)
    model, ids = LAG(3, 2), torch.arange(20)
    model.fit(graph, feat, ids % 2, ids[:8], edge_weight=weight, epochs=1, progress=False)
    plain = model.learned_graph(graph, feat, weight)
    monkeypatch.setattr("dgl_bayes_gsl.structure.scored._BAND", 4)
    banded = copy.deepcopy(model).learned_graph(graph, feat, weight)
    assert not torch.equal(banded.edges()[0], plain.edges()[0])
    same = banded.edge_ids(*plain.edges())
    torch.testing.assert_close(banded.edata["weight"][same], plain.edata["weight"])
