"""Input as users have it gives the result of clean input, or a message that names the cause."""

import copy

import dgl
import pytest
import torch

from dgl_bayes_gsl import DepthGNN
from tests.depth.reference import scrambled, tiny
from tests.real_inputs import RealInputs

GRAPH, FEAT, LABELS, TRAIN = tiny()
CLEAN = {"graph": GRAPH, "feat": FEAT, "labels": LABELS, "train_mask": TRAIN}
N_EDGES = GRAPH.num_edges()


class TestWholeGraph(RealInputs):
    def make(self, in_feats, n_classes):
        return DepthGNN(in_feats, n_classes, 2, hidden=8, n_samples=2)


class TestInBatches(TestWholeGraph):
    epochs = 1

    def fit(self, inputs, model=None, **options):
        sampler = dgl.dataloading.NeighborSampler([2, 2])
        return super().fit(inputs, model, sampler=sampler, batch_size=10, **options)


def fit_and_predict(model, **changes):
    inputs = CLEAN | changes
    model.fit(**inputs, epochs=2, progress=False)
    return model.predict(inputs["graph"], inputs["feat"], inputs.get("edge_weight"))


@pytest.mark.parametrize(
    "changes",
    [
        {"graph": dgl.add_edges(GRAPH, 11, 0), "edge_weight": torch.arange(N_EDGES + 1) < N_EDGES},
        {"feat": FEAT * torch.logspace(-6, 6, 5)},
        {"feat": FEAT + 1000},
    ],
)
def test_same_result_as_clean_input(changes):
    torch.testing.assert_close(
        fit_and_predict(scrambled(), **changes), fit_and_predict(scrambled())
    )


@pytest.mark.parametrize("hop", ["diffusion", "convolution"])
@pytest.mark.parametrize(
    "changes",
    [
        {"graph": dgl.graph(([], []), num_nodes=12)},
        {"graph": dgl.graph(([0], [1]), num_nodes=12)},
        {"feat": torch.zeros(12, 5)},
        {"feat": torch.ones(12, 5)},
        {"train_mask": torch.ones(12, dtype=torch.bool)},
    ],
)
def test_degenerate_input_gives_finite_results(changes, hop):
    model, inputs = scrambled(hop=hop, n_samples=2).float(), CLEAN | changes
    graph, feat = inputs["graph"], inputs["feat"]
    torch.testing.assert_close(fit_and_predict(model, **changes).sum(dim=1), torch.ones(12))
    assert model.edge_probabilities(graph, feat).isfinite().all()
    assert 0 <= model.scope(graph, feat) <= 3
    assert model.active_hops(graph, feat).max() <= 3


@pytest.mark.parametrize(
    ("options", "changes", "message"),
    [
        ({}, {"labels": torch.eye(3)[LABELS]}, "one-hot"),
        ({}, {"labels": torch.full((12, 3), 0.5)}, "0 or 1"),
        ({"likelihood": "multilabel"}, {}, "a column for each output"),
        ({}, {"val_every": 0}, "val_every"),
        ({}, {"consistency": -1}, "consistency"),
        ({"kernel": "edge_weight"}, {}, "needs an edge_weight"),
        ({"kernel": lambda a, b: a @ b.T}, {}, "one value for each"),
        ({"kernel": lambda a, b: a[:, 0] / 0}, {}, "NaN or infinite"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(options, changes, message):
    model = scrambled(**options)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match=message):
        fit_and_predict(model, **changes)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    "option",
    [
        {"truncation": 0},
        {"hop": "attention"},
        {"alpha": 0},
        {"beta": -1},
        {"temperature": 0},
        {"kernel": "cosine"},
        {"n_samples": 0.5},
        {"prior_precision": -1},
        {"dropout": 1},
    ],
)
def test_bad_options_are_refused(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        DepthGNN(5, 3, **option)
