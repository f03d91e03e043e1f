"""Files of each format outlive a release in which the defaults and constants have changed."""

import dataclasses
import json
import re
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from dgl_bayes_gsl import LAG, DepthGNN
from dgl_bayes_gsl.depth import options as depth_options
from dgl_bayes_gsl.estimators import saving
from dgl_bayes_gsl.io import archive, recipe
from dgl_bayes_gsl.structure import options as lag_options
from tests.released import estimators, test_estimators
from tests.released.files import folder_of, frozen_cases
from tests.released.learners import CASES, N_CLASSES, N_DENSE
from tests.released.test_learners import assert_starts_with, checkpoint, frozen
from tests.structure.test_scored import Distance

NAMES = ["lag_defaults", "lag_words", "binary", "depth_defaults", "depth_multilabel"]

LATER_LAG = {"restart": 0.3, "own_scale": 0.2, "median_slope": 0.5, "max_added_degree": 2}
LATER_LAG |= {"embedding_width": 5, "residue": 0.9, "cooling": 0.5}
LATER_DEPTH = {"pace": 3.0, "min_concentration": 1.5, "max_concentration": 1.6, "max_gamma": 2.0}
LATER_DEPTH |= {"max_degree": 9.0, "min_spread": 5.0, "kernel_floor": 0.3}
# Older states lack these, and get them from ``Options.earlier``.
LATER_ADDED = {"position_reach": 1, "surveyed_newcomers": 1}
# The constants that docs/saving.md lists as bounds on numerical error.
TOLERANCES = {"_STEP", "_CENTRING_ROUNDS", "_BINS", "_N_STICK_DRAWS", "FLOOR"}

# Those that it lists as parts of formulas.
FIXED = {"N_ROLE_COLUMNS", "_OF_PLACE", "_OF_BITS", "_TRAINING_NOISE"}


def change_defaults(patch):
    depth = {"hidden": 7, "temperature": 0.5, "kernel": "linear", "n_samples": 3, "skip": False}
    for table, changes in [
        (lag_options.Options.__init__.__kwdefaults__, LATER_LAG | LATER_ADDED),
        (depth_options.Options.__init__.__kwdefaults__, LATER_DEPTH | LATER_ADDED),
        (LAG.__init__.__kwdefaults__, {"metric": "manhattan", "dropout": 0.1}),
        (DepthGNN.__init__.__kwdefaults__, depth),
        (lag_options._OPTIONS, {"candidates": (2, 2), "hidden": (7, 7), "hops": (2, 0)}),
        (lag_options._OPTIONS, {"prior_precision": (3.0, 3.0)}),
        (lag_options._SETTINGS, {"epochs": (160, 30), "lr": (0.03, 0.03)}),
        (lag_options._SETTINGS, {"calibrate": (False, True)}),
        (depth_options.Settings.__init__.__kwdefaults__, {"epochs": 160}),
        (DepthGNN.fit.__kwdefaults__, {"lr": 0.02, "calibrate": False}),
    ]:
        assert changes.keys() <= table.keys()
        for key, value in changes.items():
            patch.setitem(table, key, value)
    patch.setattr(DepthGNN.__init__, "__defaults__", (4,))


def doubled(value):
    if type(value) is tuple:
        return tuple(map(doubled, value))
    return 2 * value if type(value) in (int, float) else value


def double_constants(patch):
    """Every number at the top of a module of the models."""
    folders = "structure depth training nn likelihoods estimators gp data features ensemble"
    packages = rf"dgl_bayes_gsl\.({folders.replace(' ', '|')}|diagnostics)\..*"
    for module in [m for name, m in sys.modules.items() if re.fullmatch(packages, name)]:
        for name, value in vars(module).items():
            if name.isupper() and name not in TOLERANCES | FIXED and doubled(value) is not value:
                patch.setattr(module, name, doubled(value))


WRITTEN = [(name, version) for name in NAMES for version in (1, archive.FORMAT)]
WRITTEN += [("lag_no_features", 2), ("depth_values", 2)]


@pytest.fixture(scope="module", params=WRITTEN, ids=str)
def written(request, tmp_path_factory):
    """A case, a folder with its files, and its fit's history and answers."""
    (name, version), folder = request.param, tmp_path_factory.mktemp("written")
    case = CASES[name]
    if version < archive.FORMAT:
        shutil.copytree(folder_of(version, name), folder, dirs_exist_ok=True)
        for file in ("half", "finished"):
            checkpoint(version, name, file, folder)
        return case, folder, frozen(version, name, "history"), frozen(version, name, "answers")

    def keep_half(record):
        if record["epoch"] == half + 1:
            shutil.copy(path, folder / "half.npz")

    torch.manual_seed(0)
    model, path = case.build(), folder / "finished.npz"
    half = len(frozen(1, name, "history")["epoch"]) // 2
    history = case.fit(model, checkpoint=path, checkpoint_every=5, callback=keep_half)
    model.save(folder / "model.npz")
    torch.save(model.state_dict(), folder / "state_dict.pt")
    columns = {key: torch.tensor(np.array([r[key] for r in history])) for key in history[0]}
    return case, folder, columns, case.answers(model)


def assert_same_answers(case, model, expected):
    found = case.answers(model)
    torch.testing.assert_close({k: found[k] for k in expected}, expected, rtol=1e-5, atol=1e-5)


def test_a_saved_model_keeps_its_answers(written, monkeypatch, tmp_path):
    case, folder, _, answers = written
    before = case.build().options
    change_defaults(monkeypatch)
    double_constants(monkeypatch)
    assert case.build().options != before
    case.load(folder / "model.npz").save(tmp_path / "again")
    for path in (folder / "model.npz", tmp_path / "again"):
        assert_same_answers(case, case.load(path), answers)


def test_a_state_dict_keeps_its_answers(written, monkeypatch):
    case, folder, _, answers = written
    change_defaults(monkeypatch)
    double_constants(monkeypatch)
    model = case.build()
    model.load_state_dict(torch.load(folder / "state_dict.pt", weights_only=True))
    assert_same_answers(case, model.eval(), answers)


def test_a_finished_checkpoint_gives_its_history_and_its_answers(written, monkeypatch):
    case, folder, columns, answers = written
    change_defaults(monkeypatch)
    model, trained = case.build(), []
    history = case.fit(model, checkpoint=folder / "finished.npz", callback=trained.append)
    assert (trained, len(history)) == ([], len(columns["epoch"]))
    assert_starts_with(history, columns)
    assert_same_answers(case, model, answers)


def test_a_half_finished_checkpoint_goes_on_under_the_new_training(written, monkeypatch, tmp_path):
    case, folder, columns, _ = written
    change_defaults(monkeypatch)
    model, trained, half = case.build(), [], len(columns["epoch"]) // 2
    path = shutil.copy(folder / "half.npz", tmp_path)
    history = case.fit(model, checkpoint=path, callback=trained.append)
    assert trained[0]["epoch"] == half + 1
    assert len(history) == case.settings.get("epochs", 160)
    assert_starts_with(history, {"loss": columns["loss"][:half]})
    assert model.predict(*case.inputs()).isfinite().all()


def change_estimators(patch):
    """As for the learners, and with every default of a record doubled."""
    change_defaults(patch)
    double_constants(patch)
    for record in filter(dataclasses.is_dataclass, saving._records().values()):
        patch.setattr(record.__init__, "__defaults__", doubled(record.__init__.__defaults__))


@pytest.mark.parametrize(("version", "name"), frozen_cases(estimators.CASES))
def test_a_released_estimator_keeps_its_answers(version, name, monkeypatch, tmp_path):
    change_estimators(monkeypatch)
    test_estimators.assert_answers(version, name, test_estimators.loaded(version, name, tmp_path))


@pytest.mark.parametrize(("version", "name"), frozen_cases(["classes_table"]))
def test_a_migration_leaves_no_field_to_its_default(version, name, monkeypatch, tmp_path):
    for record in filter(dataclasses.is_dataclass, saving._records().values()):
        monkeypatch.setattr(record.__init__, "__defaults__", None)
    assert len(test_estimators.loaded(version, name, tmp_path).report().members) == 8


def test_an_estimator_keeps_the_constants_of_its_fit(monkeypatch, tmp_path):
    case = estimators.Case("classes", "table", None, ("process",))
    usual = case.answers(case.fit())
    with monkeypatch.context() as patch:
        change_estimators(patch)
        model = case.fit()
        expected = case.answers(model)
        model.save(tmp_path / "model")
    assert not np.allclose(expected["grown, probabilities"], usual["grown, probabilities"])
    np.testing.assert_equal(case.answers(case.estimator.load(tmp_path / "model")), expected)


@pytest.mark.parametrize("first", [{}, {"calibrate": False}])
def test_a_finished_checkpoint_may_be_calibrated_otherwise(first, tmp_path):
    case = CASES["depth_convolution"]
    for settings in (first, {"calibrate": False}, {}):
        model = case.build()
        case.fit(model, epochs=2, checkpoint=tmp_path / "fit", **settings)
        assert (model.likelihood.scale == 1) == bool(settings)


def grouped(groups):
    return {f"{group} {name}" for group, names in groups.items() for name in names.split()}


EVERY, CLASSES = {"recipe", "target scale", "digest of the fitted rows"}, {"target confidence"}
SCALER = "is_set limit longest remainder scale shift"
ANY_LAG = EVERY | CLASSES | {"facts of the fit", "posterior deviations"}
ANY_LAG |= grouped({"scored features": SCALER})
SCORED = ANY_LAG | grouped(
    {
        "edges": "loop mean_log_degree signal_deviation signal_mean",
        "embedding": "centre idf",
    }
)
SCORER = grouped({"scorer": "bias log_steepness"})
DIFFUSION = grouped({"encoder": "bias weight", "head": "bias own spread"})
DEPTH = EVERY | grouped(
    {
        "features": SCALER,
        "hidden": "bias raw_noise weight",
        "output": "bias weight",
        "sticks": "a b",
    }
)
# Released files hold these names. Never edit one: map it to its new place in io/names.py.
TENSORS = {
    "lag_words": SCORED | SCORER | DIFFUSION | {"embedding basis"},
    "lag_own_network": SCORED
    | SCORER
    | grouped({"own network:": "first.bias first.weight second.bias second.weight"}),
    "own_scorer": SCORED | DIFFUSION | grouped({"own scorer:": "linear.bias linear.weight"}),
    "binary_residual": ANY_LAG
    | grouped(
        {
            "edges": "ends given_keys given_weight n_nodes weight",
            "layer norm": "bias weight",
            "convolution": "first_bias first_weight residual_weight second_bias second_weight",
        }
    ),
    "depth_convolution": DEPTH | CLASSES | {"hop 0", "hop 1", "hop 2", "kernel gamma"},
    "depth_multilabel": DEPTH | {"kernel degree"},
}


@pytest.mark.parametrize("name", TENSORS)
def test_tensors_keep_their_names(name, tmp_path):
    case = CASES.get(name) or replace(CASES["lag_defaults"], options={"scorer": Distance()})
    model = case.build()
    case.fit(model, epochs=1, checkpoint=tmp_path / "fit")
    model.save(tmp_path / "model")
    saved = archive.read(tmp_path / "model", case.learner.__name__)
    state = archive.read(tmp_path / "fit", f"{case.learner.__name__} checkpoint").state
    assert saved.format == archive.FORMAT
    for tensors in (saved.state, state["module"], state["kept"][1], state["earlier"][1]):
        assert tensors.keys() == TENSORS[name]
    assert saved.state.keys() & model.state_dict().keys() == {"recipe"}


def test_a_regression_without_features_keeps_its_names_too(tmp_path):
    DepthGNN(0, 1, likelihood="regression").save(tmp_path / "model")
    more = grouped({"positions": "coordinates role_moments smoothness", "target": "mean spread"})
    expected = DEPTH - {"hidden raw_noise"} | more | {"kernel gamma", "own head"}
    assert archive.read(tmp_path / "model", "DepthGNN").state.keys() == expected


@pytest.mark.parametrize(("learner", "constants"), [(LAG, LATER_LAG), (DepthGNN, LATER_DEPTH)])
def test_a_file_holds_every_option_and_constant(learner, constants, tmp_path):
    model = learner(N_DENSE, N_CLASSES, hidden=5)
    model.save(tmp_path / "model")
    _, chosen, state = archive.read(tmp_path / "model", learner.__name__)
    assert chosen == {"in_feats": N_DENSE, "n_classes": N_CLASSES, "hidden": 5}
    assert chosen | recipe.from_tensor(state["recipe"]) == model.options.values
    assert constants.keys() <= model.options.values.keys()


@pytest.mark.parametrize("name", ["lag_own_network", "lag_sampler", "depth_sampler"])
def test_a_checkpoint_holds_plain_arguments_and_no_repr(name, monkeypatch, tmp_path):
    def call(file):
        CASES[name].fit(CASES[name].build(), epochs=1, checkpoint=tmp_path / file)
        return archive.read(tmp_path / file, f"{CASES[name].learner.__name__} checkpoint").options

    first = call("first")
    assert first["arguments"]["epochs"] == 1
    assert not re.search("[0-9a-f]{32}", json.dumps(first["arguments"]))
    for kind in (torch.nn.Module, torch.Tensor, lag_options.Options, depth_options.Options):
        monkeypatch.setattr(kind, "__repr__", lambda *_, **__: "another")
    assert call("second") == first
