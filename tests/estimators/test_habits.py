"""scikit-learn's conventions, the caller's state, and members that fail."""

import contextlib
import pickle
import random
import threading

import numpy as np
import pytest
import torch
from joblib import parallel_config
from joblib.externals.loky import get_reusable_executor
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from threadpoolctl import threadpool_info, threadpool_limits

from dgl_bayes_gsl import NodeClassifier, NodeRegressor
from dgl_bayes_gsl.ensemble.members.forest import Forest
from dgl_bayes_gsl.ensemble.members.learners import LagModel
from tests.estimators import data
from tests.estimators.data import CLASSES, EDGES, FEAT, TRAIN, answers, assert_same, estimator

INPUTS = EDGES, FEAT, CLASSES, TRAIN


def test_options_are_kept_as_given_and_a_clone_is_unfitted(plain, tabular):
    options = {"members": ["trees"], "cv": 3, "random_state": 3, "n_jobs": 2, "progress": False}
    options["unknown_nodes"] = "drop"
    assert clone(NodeRegressor(**options)).get_params() == options
    options["class_weight"] = {"a": 2}
    assert NodeClassifier().set_params(**options).get_params() == options
    assert is_classifier(NodeClassifier())
    assert is_regressor(NodeRegressor())
    assert plain.n_features_in_ == 5
    assert not hasattr(clone(plain), "classes_")
    assert not hasattr(plain, "feature_names_in_")
    assert tabular.feature_names_in_.tolist() == list("abcde")


@pytest.mark.parametrize("cls", [NodeClassifier, NodeRegressor])
def test_every_answer_needs_a_fit(cls, tmp_path):
    calls = {
        "report": (),
        "held_out_predictions": (),
        "doubtful_labels": (),
        "save": (tmp_path / "model",),
    }
    calls |= {"score": INPUTS, "next_to_label": (EDGES, FEAT, 1)}
    on_a_graph = ["uncertainty", "learned_graph", "suspicious_edges"]
    on_a_graph += [name for name in dir(cls) if name.startswith("predict")]
    for name, arguments in (calls | dict.fromkeys(on_a_graph, INPUTS[:2])).items():
        with pytest.raises(NotFittedError):
            getattr(cls(), name)(*arguments)


@pytest.mark.parametrize(
    "option",
    [
        {"members": []},
        {"members": ["forest"]},
        {"members": 3},
        {"members": [LinearRegression()]},
        {"members": [LogisticRegression]},
        {"cv": 1},
        {"cv": "five"},
        {"n_jobs": 0},
        {"n_jobs": 1.5},
        {"random_state": -1},
        {"random_state": "seed"},
        {"class_weight": {"dog": 2}},
        {"class_weight": "even"},
        {"class_weight": [1, 2]},
    ],
    ids=str,
)
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        estimator(**option).fit(*INPUTS)


def test_a_pickle_answers_alike(fitted):
    model = fitted("classes")
    copy = pickle.loads(pickle.dumps(model))
    assert_same(answers(copy, EDGES, FEAT), answers(model, EDGES, FEAT))


def global_state():
    modes = torch.get_default_dtype(), torch.is_grad_enabled(), torch.get_num_threads()
    generators = torch.get_rng_state().tolist(), np.random.get_state(), random.getstate()
    return pickle.dumps([modes, generators])


@contextlib.contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_seed_decides_all_whatever_the_callers_state_and_leaves_that_alone(fitted):
    expected = answers(fitted("classes"), EDGES, FEAT)
    torch.manual_seed(123)
    with float64_by_default(), torch.inference_mode(), torch.autocast("cpu"):
        before = global_state()
        model = data.as_it_ships().fit(*INPUTS)
        found = answers(model, EDGES, FEAT)
        assert global_state() == before
    assert_same(found, expected)
    assert_same(answers(model, EDGES, FEAT), expected)


@pytest.mark.parametrize("mode", [torch.no_grad, lambda: torch.device("meta")])
def test_other_modes_change_nothing(mode, plain):
    with mode():
        found = answers(estimator().fit(*INPUTS), EDGES, FEAT)
    assert_same(found, answers(plain, EDGES, FEAT))


def test_no_seed_is_a_new_one_that_no_global_generator_gave():
    before = global_state()
    first, second = (
        estimator(members="trees", random_state=None).fit(None, *INPUTS[1:]) for _ in range(2)
    )
    assert global_state() == before
    assert (first.predict_proba(None, FEAT) != second.predict_proba(None, FEAT)).any()


def test_threads_give_what_one_job_gives(fitted):
    expected = answers(fitted("classes"), EDGES, FEAT)
    assert_same(answers(data.as_it_ships(n_jobs=3).fit(*INPUTS), EDGES, FEAT), expected)


def test_each_job_has_one_thread_and_there_are_as_many_jobs_as_torch_had(monkeypatch):
    def limits():
        return torch.get_num_threads(), {pool["num_threads"] for pool in threadpool_info()}

    def fit(task):
        both.wait(timeout=30)  # Only two jobs at once get past this.
        seen.append(limits())
        return original(task)

    seen, both, original, count = [], threading.Barrier(2), Forest.fit, torch.get_num_threads()
    monkeypatch.setattr(Forest, "fit", fit)
    torch.set_num_threads(2)
    try:
        with threadpool_limits(2):
            before = limits()
            estimator(members=["trees"], cv=4).fit(*INPUTS)
            assert limits() == before
    finally:
        torch.set_num_threads(count)
    assert seen == [(1, {1})] * 4


def test_two_processes_give_what_one_gives():
    try:
        with parallel_config(backend="loky"):
            model = estimator(n_jobs=2).fit(*INPUTS)
    finally:
        get_reusable_executor().shutdown()
    expected = estimator().fit(*INPUTS).predict_proba(EDGES, FEAT)
    np.testing.assert_allclose(model.predict_proba(EDGES, FEAT), expected, atol=1e-5)


def test_features_changed_in_place_are_read_anew(plain):
    feat = FEAT.copy()
    before = plain.predict_proba(EDGES, feat)
    feat[0] += 3
    assert (plain.predict_proba(EDGES, feat)[0] != before[0]).all()


def test_one_progress_bar_covers_the_fit(capsys):
    with data.few_epochs():
        model = estimator(members=["lag"], progress=True).fit(*INPUTS)
        shown = capsys.readouterr().err
        assert shown.count("\n") == 1
        assert "100%" in shown.split("\r")[-1]
    model.set_params(members=["process"], progress=False).fit(*INPUTS)
    assert capsys.readouterr() == ("", "")


def raising(error):
    def task(*_, **__):
        raise error

    return task


def test_an_interrupted_fit_leaves_the_estimator_as_it_was(plain, monkeypatch):
    monkeypatch.setattr(torch.linalg, "cholesky", raising(KeyboardInterrupt))
    old, new = pickle.loads(pickle.dumps(plain)), estimator(members=["lag"])
    before = global_state()
    for model in (old, new):
        with pytest.raises(KeyboardInterrupt):
            model.fit(None, FEAT[:, :2], CLASSES % 2)
    assert global_state() == before
    assert not hasattr(new, "classes_")
    assert_same(answers(old, EDGES, FEAT), answers(plain, EDGES, FEAT))


def not_finite(self, features, nodes, likelihood):
    return torch.full((len(nodes), 3), torch.nan)


@pytest.mark.parametrize(
    ("method", "broken"), [("fit", raising(MemoryError("no room"))), ("predict", not_finite)]
)
def test_a_member_that_fails_on_its_data_is_dropped_with_a_warning(
    method, broken, plain, monkeypatch
):
    monkeypatch.setattr(Forest, method, broken)
    with pytest.warns(UserWarning, match="'trees' failed.*(no room|not finite)") as caught:
        model = estimator(members=["trees", "process"]).fit(*INPUTS)
    assert caught[0].filename == __file__
    assert_same(answers(model, EDGES, FEAT), answers(plain, EDGES, FEAT))


@pytest.mark.parametrize("bug", [TypeError, ValueError, RuntimeError, IndexError])
def test_a_bug_in_a_member_is_raised(bug, monkeypatch):
    monkeypatch.setattr(Forest, "fit", raising(bug("a slip")))
    with pytest.raises(bug, match="a slip"):
        estimator(members=["trees", "process"]).fit(*INPUTS)


def test_when_lag_fails_so_do_the_members_that_wait_for_it(monkeypatch):
    monkeypatch.setattr(LagModel, "fit_together", raising(FloatingPointError("diverged")))
    with pytest.warns(UserWarning, match="diverged"), pytest.raises(RuntimeError, match="Every"):
        estimator(members=["depth"]).fit(*INPUTS)


def misleading(self, features, nodes, likelihood):
    return -torch.eye(3)[CLASSES[nodes.numpy()]].view(-1, 3)


def test_a_member_without_weight_is_not_kept(monkeypatch):
    monkeypatch.setattr(Forest, "predict", misleading)
    model = estimator(members=["process", "trees"]).fit(*INPUTS)
    assert model.report().members == {"process": 1}
    # The second stands in for the first at nodes that have lost their edges.
    assert [*model.ensemble_.members] == ["process", "process_no_graph"]


def test_the_folds_of_a_network_are_fitted_together_once_the_graph_is_learned():
    with data.few_epochs(), data.watched(LagModel, "fit_together") as fit:
        model = estimator(members=["lag"]).fit(*INPUTS)
    assert [len(call.args[0]) for call in fit.call_args_list] == [1, 3, 1]
    assert len(model.ensemble_.members["lag"].model.networks) == 3


def test_a_costly_member_that_clearly_loses_is_fitted_no_further_but_keeps_its_graph(monkeypatch):
    monkeypatch.setattr(LagModel, "predict", misleading)
    with data.few_epochs(), data.watched(LagModel, "fit_together") as fit:
        model = estimator(members=["process", "lag", "depth"]).fit(EDGES, FEAT, CLASSES)
    assert [len(call.args[0]) for call in fit.call_args_list] == [1]
    assert model.report().members == {"process": 1}
    assert len(model.suspicious_edges(EDGES, FEAT, 3).ids) == 3
