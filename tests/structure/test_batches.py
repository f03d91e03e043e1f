"""LAG on sampled blocks, in one process and in two."""

import pytest
import torch
from dgl.dataloading import MultiLayerFullNeighborSampler, NeighborSampler
from dgl.nn import GraphConv
from torch import nn

from dgl_bayes_gsl import LAG, GraphGGN
from tests.processes import on_two_processes
from tests.structure.data import C, D, fit, inputs, planted

EXACT = {"backend": GraphGGN, "dropout": 0.0}
KINDS = "DGL", "list"
PLAIN = {"consistency": 0, "calibrate": False, "keep": "last"}


class OnBlocks(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = GraphConv(D, 4), GraphConv(4, C)

    def forward(self, blocks, x, edge_weight):
        hidden = self.first(blocks[0], x, edge_weight=edge_weight[0]).relu()
        return self.second(blocks[1], hidden, edge_weight=edge_weight[1])


@pytest.mark.parametrize("options", [{"hops": 2}, {"edges": "binary", "residual": True}])
@pytest.mark.parametrize("sampler", [MultiLayerFullNeighborSampler(2), [-1, -1]], ids=KINDS)
def test_full_neighbourhoods_give_the_whole_graphs_fit(options, sampler):
    data = planted()
    whole, expected = fit(data, EXACT | options, **PLAIN)
    batched, history = fit(data, EXACT | options, **PLAIN, sampler=sampler)
    assert history[-1] == pytest.approx(expected[-1], rel=1e-4)
    actual = batched.predict(*inputs(data), sampler=sampler, batch_size=7)
    torch.testing.assert_close(actual, whole.predict(*inputs(data)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("gnn", [lambda: None, OnBlocks])
@pytest.mark.parametrize("sampler", [NeighborSampler([3, 3]), [3, 3]], ids=KINDS)
def test_learns_from_sampled_neighbours(gnn, sampler):
    data = planted(150, 0.1, noise=0.2)
    batches = {"sampler": sampler, "batch_size": 32}
    model, _ = fit(data, {"gnn": gnn(), "hops": 2, "dropout": 0.1}, epochs=16, lr=0.05, **batches)
    assert (model.predict(*inputs(data)).argmax(1) == data["labels"]).float().mean() > 0.8
    torch.testing.assert_close(*(model.predict(*inputs(data), **batches) for _ in range(2)))
    assert model.uncertainty(*inputs(data), n_samples=2, **batches).entropy.isfinite().all()


@pytest.mark.parametrize("sampler", [NeighborSampler([2, 3]), [2, 3]], ids=KINDS)
def test_sampled_hops_are_unbiased(sampler):
    data = planted(15)
    model, _ = fit(data, EXACT | {"hops": 2}, epochs=1)
    with torch.no_grad():
        draws = torch.stack([model.train()(*inputs(data), sampler=sampler) for _ in range(200)])
        error = (draws.mean(dim=0) - model(*inputs(data))).abs()
    assert draws.std(dim=0).max() > 0.01
    assert (error <= 5 * draws.std(dim=0) / 200**0.5 + 1e-6).all()


@pytest.mark.parametrize("sampler", [NeighborSampler([3, 3]), [3, 3]], ids=KINDS)
def test_a_sampler_of_another_depth_is_refused(sampler):
    with pytest.raises(ValueError, match="2 blocks, but the network has 4 hops"):
        fit(planted(), sampler=sampler)


def fit_together(seed, distributed=True):
    data = planted()
    torch.manual_seed(seed)
    model = LAG(D, C, hops=2, hidden=5, **EXACT).double()
    batches = {"sampler": MultiLayerFullNeighborSampler(2), "distributed": distributed}
    history = model.fit(**data, **PLAIN, **batches, epochs=4, burn_in=1, progress=False)
    return model.predict(*inputs(data)), history[-1]["evidence"]


def test_two_processes_give_the_fit_of_one(tmp_path):
    expected = fit_together(0, distributed=False)
    torch.testing.assert_close(on_two_processes(fit_together, tmp_path), [expected] * 2)
