"""LAG's default prior around a user's network follows the size of the features."""

import dgl.nn as dn
import pytest
import torch

from dgl_bayes_gsl import LAG, NodeModel
from dgl_bayes_gsl.structure.prior import scaled_precision
from tests.networks.zoo import C, D, N, OnGraph, small

IDS = torch.arange(9)


def precision(nodes, n_labels=1000):
    return scaled_precision(0.1, nodes, torch.arange(n_labels) % N)


@pytest.mark.parametrize("n_layers", [2, 5])
@pytest.mark.parametrize("layer", [dn.GraphConv, lambda *sizes: dn.SAGEConv(*sizes, "mean")])
def test_the_same_function_of_larger_features_has_the_same_penalty(layer, n_layers):
    _, ends, feat = small("dgl gcn")
    gnn = OnGraph(*(layer(D, D) for _ in range(n_layers))).double()
    first, second = (precision(NodeModel(gnn, ends, c * feat)) for c in (1, 3))
    assert second * (3 ** (-1 / n_layers)) ** 2 == pytest.approx(first)


def test_it_is_bounded_and_reads_sparse_features_alike():
    gnn, ends, feat = small("pyg gcn")
    found = [precision(NodeModel(gnn, ends, c * feat)) for c in (1e-3, 1, 1e4)]
    assert (found[0], found[2]) == (0.1, 0.02 * 1000)
    assert found[1] == pytest.approx(0.6 * float(feat.var(0, correction=0).sum()) ** 0.5)
    sparse = NodeModel(gnn, ends, feat.to_sparse_csr())
    assert precision(sparse) == pytest.approx(found[1])


def test_a_chosen_prior_is_used_as_it_is():
    def predictions(**options):
        gnn, ends, feat = small("dgl gcn")
        lag = LAG(D, C, gnn=gnn, **options)
        lag.fit(ends, feat, torch.arange(N) % C, IDS, epochs=5, calibrate=False, progress=False)
        return lag.predict(ends, feat), precision(NodeModel(gnn, ends, feat), len(IDS))

    default, scaled = predictions()
    torch.testing.assert_close(predictions(prior_precision=scaled)[0], default)
    assert not torch.allclose(predictions(prior_precision=0.1)[0], default)
