"""Scored LAG as its users meet it."""

import dgl
import pytest
import scipy.sparse
import torch
from dgl.nn import GraphConv, SAGEConv
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.checkpoint import checkpoint

from dgl_bayes_gsl import LAG, GraphEF, GraphGGN
from tests import models
from tests.real_inputs import RealInputs
from tests.structure.data import C, D, dense, fit, inputs, planted


class TestRealInputs(RealInputs):
    def make(self, in_feats, n_classes):
        return LAG(in_feats, n_classes, hidden=4)

    def fit(self, inputs, model=None, **options):
        return super().fit(inputs, model, **{"burn_in": 1, "update_every": 1} | options)


@pytest.fixture(scope="module")
def default_fit():
    data = planted(600, noise=0.45)
    model = LAG(D, C)
    return model, data, model.fit(**data, progress=False)


def accuracy(model, data):
    correct = model.predict(*inputs(data)).argmax(1) == data["labels"]
    return correct[~data["train_mask"]].float().mean()


def test_finds_false_edges_and_names_them_by_their_ids(default_fit):
    model, data, history = default_fit
    ids, src, dst, trust = model.suspicious_edges(*inputs(data)[:2])
    torch.testing.assert_close(data["graph"].find_edges(ids), (src, dst))
    assert len(ids) == data["graph"].remove_self_loop().num_edges()
    assert (trust.diff() >= 0).all()
    assert roc_auc_score(data["labels"][src] == data["labels"][dst], trust) > 0.75
    assert torch.equal(model.suspicious_edges(*inputs(data)[:2], 5).ids, ids[:5])
    with pytest.raises(ValueError, match="k must be an integer"):
        model.suspicious_edges(*inputs(data)[:2], torch.ones(len(ids)))
    assert history[-1]["evidence"] > history[9]["evidence"]
    assert history[-1]["probes"] == 2


def test_trust_still_finds_false_edges_when_labels_outweigh_the_prior():
    data = planted(2100)
    model, _ = fit(data, {"hidden": 16}, epochs=60, burn_in=10)
    _, src, dst, trust = model.suspicious_edges(*inputs(data)[:2])
    assert roc_auc_score(data["labels"][src] == data["labels"][dst], trust) > 0.72


def test_a_frozen_structure_is_left_alone():
    model, data = LAG(D, C), planted()
    model.structure.requires_grad_(False)
    model.fit(**data, epochs=3, progress=False)
    assert model.structure.scorer.bias.tolist() == [0, -3]


def test_a_network_may_train_with_reentrant_checkpoints():
    class Checkpointed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = torch.nn.Linear(D, 4), GraphConv(4, C)

        def forward(self, graph, feat, edge_weight=None):
            hidden = self.first(feat)
            hidden = (
                checkpoint(torch.tanh, hidden, use_reentrant=True)
                if self.training
                else hidden.tanh()
            )
            return self.second(graph, hidden, edge_weight=edge_weight)

    _, history = fit(planted(), {"gnn": Checkpointed()}, consistency=0)
    assert history[-1]["loss"] < history[0]["loss"]


def test_carries_over_to_a_graph_of_new_nodes(default_fit):
    model, data, _ = default_fit
    assert accuracy(model, planted(900, noise=0.45, seed=1)) > accuracy(model, data) - 0.05 > 0.8


def test_uncertainty_is_higher_where_it_errs(default_fit):
    model, data, _ = default_fit
    probs, state = model.predict(*inputs(data)), torch.get_rng_state()
    entropy, information = model.uncertainty(*inputs(data))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(model.uncertainty(*inputs(data)).mutual_information, information)
    torch.testing.assert_close(entropy, torch.distributions.Categorical(probs).entropy())
    assert ((information >= 0) & (information <= entropy)).all()
    assert roc_auc_score(probs.argmax(1) != data["labels"], information) > 0.7


def test_learned_graph_marks_observed_edges_and_survives_dgl(default_fit, tmp_path):
    model, data, _ = default_fit
    learned = model.learned_graph(*inputs(data))
    given = dgl.to_bidirected(data["graph"]).remove_self_loop()
    assert torch.equal(learned.edata["observed"], given.has_edges_between(*learned.edges()))
    assert learned.edata["observed"].sum() == given.num_edges()
    heavy = model.learned_graph(*inputs(data), min_weight=0.3).remove_self_loop()
    assert heavy.num_edges() == (learned.remove_self_loop().edata["weight"] >= 0.3).sum() > 0

    dgl.save_graphs(str(tmp_path / "graph"), [learned])
    ((loaded,), _) = dgl.load_graphs(str(tmp_path / "graph"))
    assert torch.equal(loaded.edata["weight"], learned.edata["weight"])
    assert torch.equal(loaded.edata["observed"].bool(), learned.edata["observed"])
    exported = dgl.to_networkx(heavy, edge_attrs=["weight", "observed"])
    assert exported.size("weight") == pytest.approx(heavy.edata["weight"].sum().item(), rel=1e-4)


def test_validation_labels_calibrate_and_change_nothing_else():
    data = planted()
    plain, scaled = (fit(data, val_mask=mask)[0] for mask in (None, ~data["train_mask"]))
    assert plain.likelihood.scale != scaled.likelihood.scale
    torch.testing.assert_close(*(m(*inputs(data)) / m.likelihood.scale for m in (plain, scaled)))
    assert fit(data, calibrate=False)[0].likelihood.scale == 1


def test_a_changed_input_is_not_answered_from_the_cache():
    data = planted()
    model, _ = fit(data)
    before = model.predict(*inputs(data))
    data["feat"].numpy()[:] = data["feat"].flip(0)
    assert not torch.allclose(model.predict(*inputs(data)), before)
    with torch.inference_mode():
        model.predict(*inputs(data))
    model(*inputs(data)).sum().backward()
    assert model.structure.loop.grad.abs().sum() > 0


def test_units_of_features_and_weights_do_not_matter():
    data, weight = planted(), torch.rand(60) + 0.1
    units = torch.tensor([2.0**20, 2.0**-20, 1, 1, 4, 1])
    variants = {}, {"feat": data["feat"] * units, "edge_weight": 8 * weight}, {"edge_weight": None}
    variants = [data | {"edge_weight": weight} | change for change in variants]
    plain, rescaled, unweighted = (fit(d)[0].predict(*inputs(d)) for d in variants)
    torch.testing.assert_close(rescaled, plain)
    assert not torch.allclose(unweighted, plain, atol=1e-3)


def test_sparse_features_are_never_made_dense():
    data = planted()
    words = scipy.sparse.random(30, 2000, 0.01, "csr", random_state=0)
    model, _ = fit(data | {"feat": words})
    assert model._network(data["graph"], words, None, None, None)[0].feat.is_sparse_csr


@pytest.mark.parametrize("edges", ["scored", "binary"])
@pytest.mark.parametrize("candidates", [20, "all"])
def test_no_edge_joins_the_parts_of_a_batch(edges, candidates):
    data = planted() | {"graph": dgl.batch([planted(n)["graph"] for n in (12, 18)])}
    model, _ = fit(data, {"edges": edges, "candidates": candidates}, edge_lr=5.0)
    learned = model.learned_graph(*inputs(data))
    assert [part.num_nodes() for part in dgl.unbatch(learned)] == [12, 18]
    assert (~learned.edata["observed"]).sum() > 30
    assert torch.equal(*(ends < 12 for ends in learned.edges()))


def test_starts_without_a_graph():
    data = planted() | {"graph": None}
    model, _ = fit(data)
    assert not model.learned_graph(*inputs(data)).edata["observed"].any()
    assert model.predict(None, data["feat"][:7]).shape == (7, C)
    with pytest.raises(ValueError, match="pass None"):
        model.predict(planted()["graph"], data["feat"])


def test_the_evidence_overrules_a_prior_that_is_wrong():
    """The prior trusts observed edges above nearest neighbours, but here they are random."""
    data = planted(300, false_share=2 / 3, noise=0.3)

    def share_within_classes(**settings):
        model, _ = fit(data, {"hidden": 16}, epochs=60, **settings)
        learned = model.learned_graph(*inputs(data)).remove_self_loop()
        (src, dst), weight = learned.edges(), learned.edata["weight"]
        return weight[data["labels"][src] == data["labels"][dst]].sum() / weight.sum()

    assert share_within_classes() > share_within_classes(cut_off=0) + 0.15


@pytest.mark.parametrize("edges", ["scored", "binary"])
def test_a_short_fit_updates_the_graph(edges):
    data, model, graphs = planted(), LAG(D, C, edges=edges), []

    def watch(record):
        graphs.append(model.learned_graph(*inputs(data)).edata["weight"].sum())

    model.fit(**data, epochs=4, progress=False, callback=watch)
    assert graphs[0] != graphs[-1]


def test_a_heavy_edge_elsewhere_changes_no_prediction():
    data = planted()
    model, _ = fit(data, {"candidates": 0})
    graph, feat = (
        dgl.add_edges(data["graph"], [30], [31]),
        torch.cat([data["feat"], torch.ones(2, D)]),
    )
    weight = torch.cat([torch.ones(60), torch.tensor([1e6])])
    torch.testing.assert_close(
        model.predict(graph, feat, weight)[:30], model.predict(*inputs(data))
    )


def test_an_edge_of_weight_zero_is_not_suspicious():
    data = planted() | {"graph": dgl.graph(([0, 1], [1, 0]), num_nodes=30), "edge_weight": [0, 2]}
    graph, feat, weight = inputs(data)
    assert fit(data)[0].suspicious_edges(graph, feat, edge_weight=weight).ids.tolist() == [1]


@pytest.mark.parametrize("edges", ["scored", "binary"])
def test_a_second_fit_that_fails_at_once_leaves_the_first(edges):
    data = planted()
    model, _ = fit(data, {"edges": edges})
    before = model.uncertainty(*inputs(data))
    with pytest.raises(FloatingPointError):
        model.fit(**data, lr=1e30, progress=False)
    torch.testing.assert_close(model.uncertainty(*inputs(data)), before)


class Distance(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(D, 1)

    def forward(self, pairs):
        return self.linear((pairs.feat[pairs.src] - pairs.feat[pairs.dst]).abs())


def ring(graph, feat):
    nodes = torch.arange(len(feat))
    return dgl.graph((nodes, nodes.roll(1)))


def test_own_scorer_and_candidates():
    data, scorer = planted(), Distance()
    before = scorer.linear.weight.clone()
    model, _ = fit(data, {"scorer": scorer, "candidates": ring})
    assert not torch.equal(scorer.linear.weight, before)
    other = planted(12)
    learned = model.learned_graph(*inputs(other))
    allowed = sum(
        dense(graph, torch.ones(graph.num_edges()))
        for graph in (other["graph"], ring(None, [0] * 12))
    )
    assert torch.equal(
        dense(learned, learned.edata["weight"]) > 0, allowed + allowed.T + torch.eye(12) > 0
    )


@pytest.mark.parametrize("layer", [GraphConv, lambda i, o: SAGEConv(i, o, "mean")])
def test_own_gnn_trains_the_scorer(layer):
    model, _ = fit(planted(), {"gnn": models.two_layers(layer(D, 5), layer(5, C))})
    assert model.structure.scorer.bias[0] != 0
    data = planted()
    assert model.uncertainty(*inputs(data)).mutual_information.max() > 0
    # The cache must not answer with the tensor that it saw, which has changed.
    model.predict(data["graph"], 2 * data["feat"])
    expected, copy = model.predict(*inputs(data)), data["feat"].clone()
    data["feat"].zero_()
    assert torch.equal(model.predict(data["graph"], copy), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"objective": "likelihood"},
        {"backend": GraphEF},
        {"backend": GraphGGN},
        {"backend": "GraphGGN"},
        {"hessian_structure": "kron"},
        {"hessian_structure": "full"},
    ],
)
def test_every_objective_trains_the_scorer(options):
    model, history = fit(planted(), options)
    assert 0 < model.structure.scorer.bias[0].abs() < 1
    assert history[-1]["probes"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edges": "soft"}, "edges must be"),
        ({"residual": True}, 'belongs to edges="binary"'),
        ({"edges": "binary", "scorer": Distance()}, 'belongs to edges="scored"'),
        ({"scorer": len}, "nn.Module"),
        ({"metric": "cosin"}, "metric must be"),
        ({"backend": "GGN"}, "backend must be"),
        ({"backend": dict}, "backend must be"),
        ({"backend_kwargs": {"stochastic": True}}, "takes n_probes"),
        ({"hessian_structure": "full", "hidden": 5000}, "full"),
        ({"hops": 0}, "hops must be"),
        ({"candidates": -1}, "candidates must be"),
        ({"candidates": dgl.graph(([0], [1]))}, "candidates has 2 nodes"),
        ({"prior_precision": 0}, "prior_precision must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(planted(), options)


def test_an_interrupted_fit_predicts_but_has_no_posterior():
    data, model = planted(), LAG(D, C)

    def interrupt(record):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.fit(**data, progress=False, callback=interrupt)
    assert model.predict(*inputs(data)).isfinite().all()
    with pytest.raises(RuntimeError, match="did not finish"):
        model.uncertainty(*inputs(data))
