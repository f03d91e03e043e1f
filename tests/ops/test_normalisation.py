import dgl
import pytest
import torch
from dgl.nn import GraphConv, SAGEConv

from dgl_bayes_gsl import reweight_for_norm


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("norm", ["both", "left", "right", "none", "sage"])
def test_weight_zero_is_no_edge(norm, seed):
    torch.manual_seed(seed)
    src, dst = torch.randint(10, (2, 30))
    keep, feat = torch.rand(30) < 0.4, torch.randn(10, 4).double()
    layer = (
        SAGEConv(4, 3, "mean")
        if norm == "sage"
        else GraphConv(4, 3, norm, allow_zero_in_degree=True)
    )
    graph, kept = (
        dgl.graph((src, dst), num_nodes=10),
        dgl.graph((src[keep], dst[keep]), num_nodes=10),
    )
    weight = reweight_for_norm(graph, keep.double(), "right" if norm == "sage" else norm)
    torch.testing.assert_close(layer.double()(graph, feat, edge_weight=weight), layer(kept, feat))


@pytest.mark.parametrize(
    ("weight", "norm", "message"),
    [([1.0, -1.0], "both", "negative"), ([1.0], "both", "2 edges"), ([1.0, 1.0], "mean", "norm")],
)
def test_bad_input(weight, norm, message):
    with pytest.raises(ValueError, match=message):
        reweight_for_norm(dgl.graph(([0, 1], [1, 0])), torch.tensor(weight), norm)
