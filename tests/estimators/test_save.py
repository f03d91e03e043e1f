"""A loaded estimator gives every answer that the saved one gave."""

import datetime
import decimal
import enum
import uuid

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import KFold, RepeatedKFold

from dgl_bayes_gsl import NodeClassifier, NodeRegressor
from dgl_bayes_gsl.estimators import saving
from dgl_bayes_gsl.io import archive
from tests.estimators import data
from tests.estimators.data import (
    EDGES,
    FEAT,
    LINKS,
    NAMES,
    TABLE,
    TARGETS,
    TRAIN,
    answers,
    assert_same,
    estimator,
)
from tests.estimators.test_tables import KINDS_OF_KEYS


@pytest.fixture
def reloaded(tmp_path):
    def reload(model):
        model.save(tmp_path / "model")
        return type(model).load(tmp_path / "model")

    return reload


@pytest.mark.parametrize("kind", TARGETS)
def test_every_answer_survives(kind, fitted, reloaded):
    model = fitted(kind)
    loaded = reloaded(model)
    assert loaded.get_params() == model.get_params()
    assert loaded.report() == model.report()
    for inputs in ((EDGES, FEAT), data.planted(1)[:2]):
        assert_same(answers(loaded, *inputs), answers(model, *inputs))
    assert_same(loaded.suspicious_edges(EDGES, FEAT), model.suspicious_edges(EDGES, FEAT))


def test_tables_wide_features_and_options_survive(reloaded):
    words = pd.DataFrame(np.eye(300)[: data.N], data.KEYS)
    table = TABLE.assign(e=NAMES.where(FEAT[:, 4] > 0), d=pd.date_range("2020", periods=data.N))
    table, weights = table.join(words), pd.Series({"ant": 2.0})
    model = estimator(class_weight=weights, random_state=np.random.RandomState(0))
    loaded = reloaded(model.fit(LINKS, table, NAMES[TRAIN]))
    assert (loaded.class_weight, loaded.random_state) == ({"ant": 2}, None)
    assert_same(answers(loaded, LINKS, table), answers(model, LINKS, table))
    assert loaded.doubtful_labels().ids.name == "id"


@pytest.mark.parametrize(
    "cv", [KFold(2, shuffle=True, random_state=1), RepeatedKFold(n_splits=2, n_repeats=1)]
)
def test_a_splitter_of_scikit_learn_survives(cv, reloaded):
    assert repr(reloaded(estimator(cv=cv).fit(None, FEAT, data.CLASSES)).cv) == repr(cv)


def test_boosting_survives(reloaded):
    model = estimator(members=["boosting"]).fit(EDGES, FEAT, data.CLASSES)
    assert_same(
        answers(reloaded(model), *data.planted(1)[:2]), answers(model, *data.planted(1)[:2])
    )


def test_the_residual_network_and_positions_survive(reloaded, monkeypatch):
    monkeypatch.setattr("dgl_bayes_gsl.ensemble.members.residual._EPOCHS", 10)
    model = estimator(members=["residual"]).fit(EDGES, None, data.CLASSES, TRAIN)
    assert model.report().members == {"residual": 1}
    assert_same(answers(reloaded(model), EDGES, None), answers(model, EDGES, None))


NAMES_OF_THINGS = KINDS_OF_KEYS | {
    "flags": pd.Index([False, True]),
    "tuples": pd.Index([(1, "a"), (2,)], tupleize_cols=False),
    "summer and winter": pd.date_range("2020-01", periods=2, freq="6MS", tz="Europe/Paris"),
    "days": pd.Index([datetime.date(2020, 1, 1)]),
    "periods": pd.period_range("2020-01", periods=2, freq="M"),
    "durations": pd.to_timedelta([1, 2], "h"),
    "bins": pd.interval_range(0, 2),
    "others": pd.Index([decimal.Decimal("1.10"), uuid.UUID(int=1), b"\0", frozenset([1])]),
}


@pytest.mark.parametrize("index", NAMES_OF_THINGS.values(), ids=NAMES_OF_THINGS)
def test_keys_and_labels_of_any_kind_survive(index, tmp_path):
    archive.write(tmp_path / "file", "test", {}, {"index": saving.pack(index)})
    format, _, state = archive.read(tmp_path / "file", "test")
    found = saving.unpack(state["index"], format)
    assert found.tolist() == index.tolist()
    assert index.get_indexer(found).tolist() == list(range(len(index)))


def test_what_cannot_be_saved_or_loaded_is_named(plain, tmp_path):
    with pytest.raises(TypeError, match="Colour, which cannot be saved"):
        saving.pack(pd.Index(list(enum.Enum("Colour", "RED"))))
    plain.save(tmp_path / "model")
    with pytest.raises(ValueError, match="holds a NodeClassifier"):
        NodeRegressor.load(tmp_path / "model")
    (tmp_path / "model").write_bytes((tmp_path / "model").read_bytes()[:-99])
    with pytest.raises(ValueError, match="truncated"):
        NodeClassifier.load(tmp_path / "model")


def test_no_anchor_shows_the_row_of_a_labelled_nodes_only_neighbour():
    random, pairs = np.random.default_rng(0), np.arange(160).reshape(2, -1)
    feat = random.normal(size=(160, 6))
    model = estimator().fit(np.hstack([pairs, pairs[::-1]]), feat, feat[::-1, 0] > 0, range(80))
    process = model.ensemble_.reference.process
    with model._answer(np.hstack([pairs, pairs[::-1]]), feat, None) as answer:
        blocks = answer.predictions.features.blocks(model.ensemble_.reference.labels)
    anchors, true = process.posterior.anchors, process.on(blocks, torch.arange(80))[1]

    def nearest(name):
        return torch.cdist(anchors[name], true[name]).amin(dim=1)

    assert nearest("own features").max() < 0.01
    assert nearest("mean features at 1").min() > 0.1
    moments = (
        rows["mean features at 1"].T @ rows["mean features at 1"] for rows in (anchors, true)
    )
    np.testing.assert_allclose(*moments, atol=8)
