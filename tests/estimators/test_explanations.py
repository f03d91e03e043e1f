"""What the report says matters, its page, and the explanation of one prediction."""

from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from matplotlib.figure import Figure

from dgl_bayes_gsl import NodeClassifier
from dgl_bayes_gsl.features.groups import MIXED
from tests.estimators.data import (
    CLASSES,
    EDGES,
    FEAT,
    KEYS,
    LINKS,
    NAMES,
    TABLE,
    TARGETS,
    TRAIN,
    estimator,
)
from tests.estimators.test_honesty import links

N = 300


@pytest.fixture(scope="module")
def planted():
    """A label is the sum of what the column "age" and the relation "calls" say."""
    random = np.random.default_rng(0)
    group, feat = random.integers(2, size=N), pd.DataFrame(random.normal(size=(N, 4)))
    feat = feat.set_axis(["height", "age", "mood", "luck"], axis=1)
    feat["town"] = random.choice(["Ash", "Elm", "Oak"], N)
    kinds = {"likes": 0 * group, "calls": group, "meets": 0 * group}
    edges = pd.concat([links(own, random).assign(kind=kind) for kind, own in kinds.items()])
    labels = pd.Series(2 * group + (feat.age > 0))
    return estimator().fit(edges, feat, labels[:200]), edges, feat


def test_the_report_ranks_the_decisive_column_and_relation_first(planted, tmp_path):
    planted[0].save(tmp_path / "model")
    report = NodeClassifier.load(tmp_path / "model").report()
    assert (report.columns.index[0], report.relations.index[0]) == ("age", "calls")
    assert {*report.columns.index} >= {"height", "age", "mood", "luck", "town"}
    assert report.columns["age"] > 0.3 > 0.05 > report.columns.iloc[1:].abs().max()
    assert report.relations["calls"] > 0.2 > 0.05 > report.relations.iloc[1:].abs().max()
    assert 'The column that matters most is "age"' in str(report)


def test_the_errors_without_a_column_are_those_of_leaving_each_label_out():
    ablation = estimator()._fit(EDGES, FEAT, CLASSES, TRAIN).ablation
    process, ids = ablation.reference.process, ablation.labels.ids
    posterior, rows = process.on({block.name: block for block in ablation.blocks}, ids)
    for block in ablation.blocks:
        rows[block.name] = rows[block.name].double()
        rows[block.name][:, [at for at, name in enumerate(block.columns) if name == 1]] = 0
    prior, targets = posterior.kernel(rows, rows), ablation.targets.double()
    noisy, expected = prior + posterior.kernel.noise * torch.eye(len(ids)), []
    for own in range(len(ids)):
        rest = torch.arange(len(ids)) != own
        guess = prior[own, rest] @ torch.linalg.solve(noisy[rest][:, rest], targets[rest])
        expected.append(targets[own] - guess)
    np.testing.assert_allclose(ablation.errors_without_columns[1], torch.stack(expected), atol=1e-3)


def test_a_decisive_word_is_found_among_hundreds():
    random = np.random.default_rng(0)
    words = random.random((N, 400)) < 0.02
    words[:, 123] = random.random(N) < 0.4
    feat = scipy.sparse.csr_array(words.astype(float))
    fitted = (model := estimator())._fit(None, feat, words[:, 123], range(200))
    assert any(MIXED in block.columns for block in fitted.ablation.blocks)
    assert model.report().columns.index[0] == 123
    node = 200 + words[200:, 123].argmax()
    assert model.explain(None, feat, node).columns.index[0] == 123


def test_columns_of_other_tables_and_of_edges_go_by_pairs():
    random = np.random.default_rng(0)
    shops = pd.DataFrame(random.normal(size=(40, 2)), columns=["size", "age"])
    goods = pd.DataFrame({"shop": random.integers(40, size=N), "price": random.normal(size=N)})
    stars = random.normal(size=N)
    reviews = pd.DataFrame({"user": random.integers(50, size=N), "good": range(N), "stars": stars})
    graph = {("good", "in", "shop"): "shop", ("user", "rated", "good"): reviews}
    feat, values = {"good": goods, "shop": shops}, 2 * stars + shops["size"][goods.shop].to_numpy()
    model = estimator("values").fit(graph, feat, {"good": pd.Series(values[:200])})
    assert model.report().columns.index[0] == ("rated", "stars")
    assert ("shop", "size") in model.report().columns.index
    assert model.report().relations.index.tolist() == ["rated", "in"]
    why = model.explain(graph, feat, node := 200 + stars[200:].argmax())
    assert why.columns.index[0] == ("rated", "stars")
    assert why.columns.iloc[0] == pytest.approx(2 * stars[node], rel=0.4)
    assert {*why.neighbours.index} == {("shop", goods.shop[node]), ("user", reviews.user[node])}
    assert f"The prediction at node {node} is" in str(why)


def test_the_page_is_whole_and_needs_no_other_file(tabular):
    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            assert not {"src", "href"} & dict(attributes).keys()

    tags, report = [], tabular.report()
    Page().feed(page := report.to_html())
    assert page.lstrip().startswith("<!DOCTYPE html>")
    assert tags.count("circle") == len(report.reliability) > 1
    assert "<html" not in report._repr_html_()
    guesses = tabular.held_out_predictions().idxmax(axis=1)
    table = pd.crosstab(NAMES[guesses.index], guesses).stack()
    assert {(true, guess): n for true, guess, n in report.confusion} == table[table > 0].to_dict()


def test_a_wrong_label_and_the_least_trusted_edges_are_listed(fitted):
    labels = NAMES.copy()
    labels.iloc[0] = "ant" if labels.iloc[0] != "ant" else "bee"
    report = estimator().fit(LINKS, TABLE + 3 * np.eye(5)[CLASSES], labels).report()
    assert report.labels_to_check[0] == (KEYS[0], labels.iloc[0], NAMES.iloc[0])
    assert f"The label of {KEYS[0]} is {labels.iloc[0]}" in str(report)
    _, src, dst, _ = fitted("classes").suspicious_edges(EDGES, FEAT, 1)
    assert fitted("classes").report().edges_to_check[0][:2] == (str(src[0]), str(dst[0]))


def log_odds(model, edges, feat, node, output):
    """Before any allowance for a node that has lost its edges."""
    with model._answer(edges, feat, None) as answer:
        logits = answer.predictions.in_users_order(answer.predictions.stacked)[node].double()
    return float(logits.softmax(dim=0)[output].logit())


def test_a_contribution_is_what_the_prediction_loses_without_that_thing(planted):
    (model, edges, feat), node = planted, 250
    why = model.explain(edges, feat, node)
    assert why.prediction == model.predict_proba(edges, feat).loc[node].max()
    is_own = (edges.src == node) | (edges.dst == node)
    other = why.neighbours.index[0]
    removals = [
        (
            why.columns["age"],
            edges,
            feat.assign(age=feat.age.mask(feat.index == node, feat.age.median())),
        ),
        (
            why.neighbours[other],
            edges[~(is_own & ((edges.src == other) | (edges.dst == other)))],
            feat,
        ),
    ]
    whole = log_odds(model, edges, feat, node, why.output)
    for contribution, *inputs in removals:
        lost = whole - log_odds(model, *inputs, node, why.output)
        assert contribution == pytest.approx(lost, rel=0.25)
    assert (why.columns.index[0], why.relations.index[0]) == ("age", "calls")


@pytest.mark.parametrize("kind", TARGETS)
def test_a_default_fit_is_explained_in_words_and_in_a_picture(kind, fitted):
    why = fitted(kind).explain(EDGES, FEAT, 1)
    neighbours = {*EDGES[1, EDGES[0] == 1], *EDGES[0, EDGES[1] == 1]} - {1}
    assert {*why.neighbours.index} == neighbours
    assert {*why.labels.index} == {*np.flatnonzero(TRAIN)}
    assert why.neighbours.is_monotonic_decreasing
    assert str(why.neighbours.abs().idxmax()) in str(why)
    axes = why.plot(Figure().subplots(1, 3))
    assert [bar.get_width() for bar in axes[0].patches] == why.columns.tolist()


def test_the_commoner_category_explains_a_prediction_too():
    random = np.random.default_rng(0)
    feat = pd.DataFrame(
        {"member": random.choice(["yes", "yes", "no"], N), "x": random.normal(size=N)}
    )
    model = estimator().fit(
        None, feat, feat.member.map({"yes": "stays", "no": "goes"})[:200].rename("fate")
    )
    why = model.explain(None, feat, feat.index[feat.member == "yes"][-1])
    assert why.columns["member"] > 5 * abs(why.columns["x"])
    assert 'The column "member" all but gives the labels away' in str(model.report())


def test_at_a_hub_each_relation_speaks_for_the_class_that_it_leads_to():
    random = np.random.default_rng(0)
    group = random.integers(2, size=N)
    edges = links(group, random, 8).sample(frac=0.4, random_state=0)
    edges = edges[(edges != N - 1).all(axis=1)].assign(
        type=lambda e: random.choice([*"ab"], len(e))
    )
    ends = [*np.flatnonzero(group == 0)[:10], *np.flatnonzero(group == 1)[:2]]
    edges = pd.concat(
        [edges, pd.DataFrame({"src": N - 1, "dst": ends, "type": [*"a" * 10, *"bb"]})]
    )
    feat = pd.DataFrame({"x": group + random.normal(size=N)})
    why = estimator().fit(edges, feat, pd.Series(group[:100])).explain(edges, feat, N - 1, output=0)
    assert why.relations["a"] > 1 > 0 > why.relations["b"]


def test_a_model_that_only_guesses_says_so(tabular):
    assert "always guessing" not in str(tabular.report())
    noise = np.random.default_rng(0).integers(2, size=len(FEAT))
    assert "not clearly better than always guessing" in str(
        estimator().fit(EDGES, FEAT, noise).report()
    )


def test_labels_of_the_explained_class_speak_for_it(tabular):
    for output in ("ant", "bee"):
        why = tabular.explain(
            LINKS, TABLE, NAMES[~TRAIN & (output == NAMES)].index[0], output=output
        )
        assert (NAMES[why.labels.index[:3]] == output).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"node": "nobody"}, "node names 'nobody'"),
        ({"node": list(KEYS[:2])}, "node must be one key"),
        ({"node": KEYS[0], "output": "dog"}, "output must be one of"),
    ],
)
def test_what_cannot_be_explained_is_refused(arguments, message, tabular):
    with pytest.raises((ValueError, TypeError), match=message):
        tabular.explain(LINKS, TABLE, **arguments)
