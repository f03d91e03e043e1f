"""LAG's scorer on the columns and the directions of the edges."""

import copy
from collections import defaultdict

import networkx
import numpy as np
import pandas as pd
import pytest
import torch
from dgl.nn import GraphConv
from sklearn.metrics import roc_auc_score

from dgl_bayes_gsl import LAG, GraphGGN
from dgl_bayes_gsl.data import Inputs, Labelled, list_edges
from dgl_bayes_gsl.structure import edge_columns
from dgl_bayes_gsl.structure.objective import Objective
from tests import reference
from tests.structure.data import C, D, dense, dense_logits, fit, planted

# Most fits here are far too short to learn their labels.
pytestmark = pytest.mark.filterwarnings("ignore:The fit is degenerate")

OPTIONS = {"edge_feats": 2}


def with_columns(n_nodes=12):
    """The first edges come again, and some of them reversed, with other columns."""
    data = planted(n_nodes)
    ends = torch.stack(data["graph"].edges())
    ends = torch.cat([ends, ends[:, :6], ends[:, :3], ends[:, 4:10].flip(0)], dim=1)
    columns = torch.stack([torch.randn(ends.shape[1]), torch.rand(ends.shape[1]).round()], dim=1)
    return data | {"graph": ends, "edge_feat": columns.double()}


def ask(method, data, **options):
    return method(data["graph"], data["feat"], edge_feat=data["edge_feat"], **options)


def weights(model, data):
    """``matrix[dst, src]``."""
    learned, n_nodes = ask(model.learned_graph, data), len(data["feat"])
    matrix = learned.edge_weight.new_zeros(n_nodes, n_nodes)
    return matrix.index_put((learned[1], learned[0]), learned.edge_weight)


def steep(data, **options):
    """A float64 model whose slopes are far from 0."""
    torch.manual_seed(0)
    model = LAG(D, C, hidden=3, candidates=2, **OPTIONS, **options).double()
    model.fit(**data, epochs=3, progress=False)
    model.structure.scorer.column_slopes.data.normal_(std=0.5)
    return model


@pytest.fixture(scope="module")
def trained():
    data = with_columns()
    return fit(data, OPTIONS)[0], data


def test_a_column_alone_finds_the_false_edges():
    data = planted(900, false_share=0.5, noise=1.0)
    src, dst = data["graph"].edges()
    is_false = data["labels"][src] != data["labels"][dst]
    data["edge_feat"] = torch.stack([is_false.float(), torch.randn(len(src))], dim=1)

    def judged(**settings):
        model = LAG(D, C, **OPTIONS)
        model.fit(**data, **settings, calibrate=False, progress=False)
        ids, _, _, trust = ask(model.suspicious_edges, data)
        return roc_auc_score(is_false[ids], -trust), trust[is_false[ids]].mean()

    auc, false_trust = judged()
    assert auc > 0.9
    assert false_trust < 0.1
    assert judged(epochs=1, cut_off=0)[0] < 0.7


def test_a_type_decides_which_way_an_edge_is_trusted():
    torch.manual_seed(0)
    (src, dst), feat = torch.randint(300, (2, 600)), torch.randn(300, 3)
    labels = torch.zeros(300, 3).index_add(0, dst, feat[src]).argmax(dim=1)
    is_reversed = torch.rand(600) < 0.5
    ends = torch.stack([dst, src]).where(is_reversed, torch.stack([src, dst]))
    data = {"graph": ends, "feat": feat, "edge_feat": is_reversed}
    model = LAG(3, 3, edge_feats=1)
    settings = {"epochs": 60, "calibrate": False, "progress": False}
    model.fit(**data, labels=labels, train_mask=torch.arange(150), **settings)
    learned = weights(model, data)
    for kind in (is_reversed, ~is_reversed):
        assert learned[dst, src][kind].mean() > 2 * learned[src, dst][kind].mean()


@pytest.mark.parametrize("symmetric", [True, False])
def test_the_logits_gain_the_documented_terms(symmetric):
    data = with_columns()
    model, groups = steep(data, symmetric=symmetric), defaultdict(list)
    for (i, j), row in zip(data["graph"].T.tolist(), data["edge_feat"].numpy(), strict=True):
        if i != j:
            groups[i, j].append(row)
    rows = np.array(
        [[*np.mean(g, axis=0), np.log(len(g)), (j, i) in groups] for (i, j), g in groups.items()]
    )
    rows -= np.quantile(rows, 0.5, axis=0, method="lower")
    rows /= [np.quantile(abs(column[column != 0]), 0.5, method="lower") for column in rows.T]
    rows = rows.clip(-5, 5)
    rows = dict(zip(groups, (rows - rows.mean(0)) / rows.std(0).clip(0.25), strict=True))
    u, v = model.structure.scorer.column_slopes.detach().numpy()
    expected = np.zeros((12, 12))
    for i, j in {*groups, *((j, i) for i, j in groups if symmetric)}:
        a, b = (rows.get(pair, np.zeros(4)) for pair in ((i, j), (j, i)))
        along, against = int((i, j) in groups), int((j, i) in groups)
        difference = [*(a - b)[:-1], along - against]
        expected[j, i] = (u @ (a + b) + v @ difference) / (along + against)

    flat = copy.deepcopy(model)
    flat.structure.scorer.column_slopes.data.zero_()
    gain = weights(model, data).logit(1e-15) - weights(flat, data).logit(1e-15)
    assert reference.relative_error(gain, torch.tensor(expected)) < 1e-9


def test_the_slopes_gradient_matches_finite_differences_of_the_dense_evidence():
    data = with_columns()
    model, ids = steep(data, backend=GraphGGN), data["train_mask"].nonzero()[:, 0]
    slopes, labels = model.structure.scorer.column_slopes, data["labels"][ids]
    network, graph, _ = model._network(
        data["graph"], data["feat"], None, None, None, data["edge_feat"]
    )
    train = Labelled(ids, labels, torch.ones(len(ids)).double())
    evidence = Objective(network, model.likelihood, train, model.options, False)(graph)
    (gradient,) = torch.autograd.grad(evidence + model.structure.log_prior(), slopes)

    def value(at):
        slopes.data = at
        theta = list(model.gnn.parameters())
        outputs = dense_logits(weights(model, data), network.feat, theta)[ids]
        H = reference.curvature(outputs, theta, labels, "classification").diag().diag()
        penalty = (10 * at[0].square().sum() + 200 * at[1].square().sum()) / 2
        return reference.log_evidence(outputs, theta, labels, "classification", H, 0.1), penalty

    start = slopes.detach().clone()
    for direction in torch.eye(2)[:, :, None] * torch.randn_like(start):
        ahead, behind = value(start + 1e-5 * direction), value(start - 1e-5 * direction)
        of_evidence, of_penalty = (
            (a - b).item() / 2e-5 for a, b in zip(ahead, behind, strict=True)
        )
        slope = (gradient * direction).sum().item() + of_penalty
        assert slope == pytest.approx(of_evidence, rel=1e-5)


def test_the_order_of_the_edges_and_edges_that_are_none_change_nothing(trained):
    model, data = trained
    order = torch.randperm(len(data["edge_feat"]))
    other = data | {
        "graph": torch.cat([data["graph"][:, order], torch.tensor([[3, 0], [3, 7]])], dim=1),
        "edge_feat": torch.cat([data["edge_feat"][order], torch.full((2, 2), 9.0)]),
        "edge_weight": torch.cat([torch.ones(len(order) + 1), torch.zeros(1)]),
    }
    found = ask(fit(other, OPTIONS)[0].predict, other, edge_weight=other["edge_weight"])
    assert torch.equal(found, ask(model.predict, data))


def test_units_offsets_and_the_size_of_an_outlier_change_nothing():
    data = with_columns()
    data["edge_feat"][15, 0] = 1e3
    columns = data["edge_feat"].numpy() * [60, 1e-9] + [1.7e9, 0]
    columns[15, 0] = 1e30
    other = data | {"edge_feat": pd.DataFrame(columns, columns=["time", "kind"])}
    torch.testing.assert_close(*(weights(fit(d, OPTIONS)[0], d) for d in (data, other)))


def test_a_second_fit_keeps_the_scales_and_measures_a_column_that_was_constant():
    data = with_columns()
    model, _ = fit(data | {"edge_feat": data["edge_feat"] * torch.tensor([1, 0])}, OPTIONS)
    unit, slopes = model.structure.column_scaler.unit, model.structure.scorer.column_slopes
    assert not slopes[:, 1].any()
    first = unit[0].item()
    data["edge_feat"] *= 3
    model.fit(**data, epochs=6, progress=False)
    assert unit[:2].tolist() == [first, fit(data, OPTIONS)[0].structure.column_scaler.unit[1]]
    assert slopes[:, 1].all()


def test_both_directions_with_equal_columns_stay_symmetric():
    data = with_columns()
    model, ends = steep(data), data["graph"]
    assert not weights(model, data).allclose(weights(model, data).T)
    data |= {
        "graph": torch.cat([ends, ends.flip(0)], 1),
        "edge_feat": data["edge_feat"].repeat(2, 1),
    }
    assert torch.equal(weights(model, data), weights(model, data).T)


def test_an_edge_listed_one_way_has_the_trust_of_its_better_message():
    data = with_columns()
    model = steep(data)
    learned, (_, src, dst, trust) = weights(model, data), ask(model.suspicious_edges, data)
    is_mutual = torch.isin(dst * 12 + src, src * 12 + dst)
    along, against = learned[dst, src], learned[src, dst]
    assert torch.equal(trust, along.where(is_mutual, along.maximum(against)))


def test_an_undirected_networkx_graph_takes_a_row_an_edge(trained):
    model, data = trained
    graph = networkx.cycle_graph(12)
    ends, columns = torch.tensor(list(graph.edges)).T, torch.randn(12, 2)
    both = torch.cat([ends, ends.flip(0)], dim=1)
    expected = model.predict(both, data["feat"], edge_feat=columns.repeat(2, 1))
    assert torch.equal(model.predict(graph, data["feat"], edge_feat=columns), expected)


def test_an_own_scorer_sees_the_columns_and_still_unpacks_five():
    class Scorer(torch.nn.Linear):
        def forward(self, pairs):
            _, _, observed, signals, _ = pairs
            assert not pairs.edge_feat[~observed].any()
            return super().forward(torch.cat([signals, pairs.edge_feat, pairs.edge_direction], 1))

    data = with_columns()
    model, _ = fit(data, OPTIONS | {"scorer": Scorer(13, 1)})
    changed = data | {"edge_feat": -data["edge_feat"]}
    assert not weights(model, data).allclose(weights(model, changed))


def test_an_own_network_gets_the_learned_weights():
    data = planted(12) | {"edge_feat": torch.randn(24, 2)}
    model, _ = fit(data, OPTIONS | {"gnn": GraphConv(D, C), "hidden": None})
    learned = ask(model.learned_graph, data)
    adjacency = dense(learned, learned.edata["weight"])
    adjacency = adjacency / (adjacency.sum(1, keepdim=True) * adjacency.sum(0)).sqrt()
    expected = adjacency @ data["feat"] @ model.gnn.weight + model.gnn.bias
    torch.testing.assert_close(ask(model, data), expected * model.likelihood.scale)


def test_files_batches_and_a_copied_structure_keep_the_columns(trained, tmp_path):
    model, data = trained
    expected = ask(model.predict, data)
    model.save(tmp_path / "model")
    assert torch.equal(ask(LAG.load(tmp_path / "model").predict, data), expected)
    batches = {"sampler": [-1] * 4, "batch_size": 5}
    torch.testing.assert_close(ask(model.predict, data, **batches), expected)
    assert ask(model.uncertainty, data, n_samples=2).entropy.isfinite().all()
    assert fit(data, OPTIONS, epochs=3, **batches)[0].structure.scorer.column_slopes.any()

    twin, listed = LAG(D, C, candidates=3, **OPTIONS), list_edges(data["graph"], 12)
    twin.structure.load_state_dict(model.structure.state_dict())
    twin.fit(**data | {"graph": listed}, epochs=2, cut_off=0, progress=False)
    torch.testing.assert_close(weights(twin, data), weights(model, data))
    listed = listed.with_edges(listed.src, listed.dst, listed.weight, data["edge_feat"])
    learned = twin.structure(Inputs(edge_columns.cleaned(listed, True), data["feat"])).graph
    torch.testing.assert_close(learned.weight, weights(model, data)[learned.dst, learned.src])


def test_a_checkpoint_resumes_and_knows_its_columns(trained, tmp_path):
    def stop(record):
        if record["epoch"] == 4:
            raise KeyboardInterrupt

    (model, data), file = trained, {"checkpoint": tmp_path / "fit", "checkpoint_every": 1}
    with pytest.raises(KeyboardInterrupt):
        fit(data, OPTIONS, **file, callback=stop)
    with pytest.raises(ValueError, match="other edge_feat"):
        fit(data | {"edge_feat": data["edge_feat"] + 1}, OPTIONS, **file)
    assert torch.equal(ask(fit(data, OPTIONS, **file)[0].predict, data), ask(model.predict, data))


def test_a_graph_without_edges_takes_no_rows(trained):
    empty = trained[1] | {"graph": torch.zeros(2, 0).long(), "edge_feat": torch.zeros(0, 2)}
    for model in (trained[0], fit(empty, OPTIONS)[0]):
        assert ask(model.predict, empty).isfinite().all()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda columns: None, "edge_feat is missing"),
        (lambda columns: columns[1:], r"edge_feat must have shape \(edges=39, edge_feats=2\)"),
        (lambda columns: columns[:, 0], "edge_feat must have shape"),
        (lambda columns: columns[0, 0], "edge_feat must have shape"),
        (lambda columns: columns.log(), "edge_feat is NaN or infinite in row"),
        (lambda columns: pd.DataFrame({"a": columns[:, 0], "b": "x"}), "edge_feat has .* 'b'"),
    ],
)
def test_bad_columns_are_refused_by_name(trained, spoil, message):
    model, data = trained
    data = data | {"edge_feat": spoil(data["edge_feat"])}
    methods = model, model.predict, model.uncertainty, model.learned_graph, model.suspicious_edges
    for method in methods:
        with pytest.raises((ValueError, TypeError), match=message):
            ask(method, data)
    with pytest.raises((ValueError, TypeError), match=message):
        fit(data, OPTIONS)


def test_columns_need_a_scorer_a_graph_and_their_number():
    with pytest.raises(ValueError, match='edge_feats belongs to edges="scored"'):
        LAG(D, C, edges="binary", **OPTIONS)
    with pytest.raises(ValueError, match="edge_feats"):
        LAG(D, C, edge_feats=-1)
    with pytest.raises(ValueError, match="edge_feat needs a model made with edge_feats"):
        fit(with_columns())
    with pytest.raises(ValueError, match="edge_feat needs a graph"):
        fit(with_columns() | {"graph": None}, OPTIONS)
