"""Released learners open whole and keep every answer. Only public names may appear here."""

from dataclasses import replace

import dgl
import numpy as np
import pytest
import torch

from tests.released.files import arrays_in, copied, folder_of, frozen_cases
from tests.released.learners import CASES, LAPLACE_CASES

each_case = pytest.mark.parametrize(("version", "name"), frozen_cases(CASES))


def frozen(version, name, file):
    arrays = arrays_in(folder_of(version, name) / f"{file}.npz")
    return {key: torch.tensor(array) for key, array in arrays.items()}


def checkpoint(version, name, file, folder):
    return copied(folder_of(version, name) / f"{file}.npz", folder)


def assert_answers(case, model, expected):
    actual = case.answers(model)
    for key, value in expected.items():
        # Logits and states are unbounded, so their rounding grows with their size.
        rtol = 1e-5 if key in ("logits", "last hop_states") else 0
        torch.testing.assert_close({key: actual[key]}, {key: value}, rtol=rtol, atol=1e-5)


def assert_starts_with(history, columns):
    for key, column in columns.items():
        actual = [record[key] for record in history[: len(column)]]
        np.testing.assert_array_equal(actual, column.numpy(), err_msg=key)


@each_case
def test_a_model_answers_as_it_did_after_it_is_opened_and_saved_again(version, name, tmp_path):
    case = CASES[name]
    case.load(folder_of(version, name) / "model.npz").save(tmp_path / "again.npz")
    assert_answers(case, case.load(tmp_path / "again.npz"), frozen(version, name, "answers"))


@each_case
def test_a_state_dict_loads_and_answers_as_it_did(version, name):
    model = CASES[name].build()
    state = torch.load(folder_of(version, name) / "state_dict.pt", weights_only=True)
    model.load_state_dict(state, strict=True)
    assert_answers(CASES[name], model.eval(), frozen(version, name, "answers"))


@pytest.mark.parametrize(("version", "name"), frozen_cases(LAPLACE_CASES))
def test_a_laplace_gnn_answers_as_it_did(version, name):
    model = torch.load(folder_of(version, name) / "model.pt", weights_only=False)
    assert_answers(LAPLACE_CASES[name], model, frozen(version, name, "answers"))


@each_case
def test_a_finished_checkpoint_returns_its_history_and_its_model(version, name, tmp_path):
    case, columns, trained = CASES[name], frozen(version, name, "history"), []
    torch.manual_seed(1)
    model = case.build()
    path = checkpoint(version, name, "finished", tmp_path)
    history = case.fit(model, checkpoint=path, callback=trained.append)
    assert trained == []
    assert len(history) == len(columns["epoch"])
    assert_starts_with(history, columns)
    expected = frozen(version, name, "answers")["predict"]
    torch.testing.assert_close(model.predict(*case.inputs()), expected, rtol=0, atol=1e-5)


@each_case
def test_a_half_finished_checkpoint_resumes(version, name, tmp_path):
    case, columns, trained = CASES[name], frozen(version, name, "history"), []
    epochs = columns["epoch"].tolist()
    half = len(epochs) // 2
    torch.manual_seed(1)
    model, path = case.build(), checkpoint(version, name, "half", tmp_path)
    history = case.fit(model, checkpoint=path, callback=trained.append)
    assert [record["epoch"] for record in trained] == epochs[half:]
    assert [record["epoch"] for record in history] == epochs
    assert_starts_with(history, {key: columns[key][:half] for key in columns.keys() - {"kept"}})
    assert sum(record["kept"] for record in history) == 1

    # Training may have changed, so the rest of the fit need only be about as good.
    labels, predicted = case.data()["labels"], model.predict(*case.inputs())
    assert labels.is_floating_point() or ((predicted >= 0) & (predicted <= 1)).all()
    earlier = frozen(version, name, "answers")["predict"]
    assert score(predicted, labels) >= score(earlier, labels) - 0.1

    # The file that the resumed fit left is a finished checkpoint of the same call.
    again = case.fit(case.build(), checkpoint=path, callback=lambda _: pytest.fail("It trained."))
    np.testing.assert_equal(again, history)


def score(probs, labels):
    if labels.is_floating_point():
        return 1 - (probs - labels).square().mean() / labels.var()
    predicted = probs.argmax(dim=1) if labels.ndim == 1 else probs > 0.5
    return (predicted == labels).float().mean()


def other_data(data):
    """Arguments of ``fit``, each a little different from the checkpoint's."""
    labels, train_mask = data["labels"].clone(), data["train_mask"].clone()
    labels[0], train_mask[0] = labels[1], False
    other = {"labels": labels, "train_mask": train_mask}
    if data["feat"] is not None:
        feat = other["feat"] = data["feat"] * 1
        feat[0, feat[0].argmax()] += 1
    if data["edge_weight"] is not None:
        other["edge_weight"] = data["edge_weight"].flip(0)
    if data["graph"] is not None:
        src, dst = data["graph"].edges()
        other["graph"] = dgl.graph((src, dst.roll(1)), num_nodes=len(labels))
    return other


# Both checkpoints of a case record the same call, so one case of each learner tries both.
@pytest.mark.parametrize(
    ("version", "name", "file"),
    [(*case, "half") for case in frozen_cases(CASES)]
    + [(*case, "finished") for case in frozen_cases(["lag_words", "depth_sampler"])],
)
def test_a_checkpoint_is_refused_under_another_call(version, name, file, tmp_path):
    case, path = CASES[name], checkpoint(version, name, file, tmp_path)
    before = path.read_bytes()
    settings = other_data(case.data()) | {"lr": 0.123, "epochs": 37}
    calls = [({}, {key: value}) for key, value in settings.items()]
    for options, changes in [*calls, ({"prior_precision": 0.456}, {})]:
        model = case.build(**options)
        # The spaces keep the pattern from matching this test's name in the path.
        with pytest.raises(ValueError, match=r"(^| )checkpoint "):
            case.fit(model, checkpoint=path, **changes)
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["lag_defaults", "depth_sampler"])
def test_format_1_goes_on_ignoring_a_graphs_own_weights(name, tmp_path):
    """The files of format 2 have cases that were fitted on such a graph."""
    case, folder = replace(CASES[name], own_weight=True), folder_of(1, name)
    from_state, from_checkpoint = case.build(), case.build()
    from_state.load_state_dict(torch.load(folder / "state_dict.pt", weights_only=True))
    case.fit(from_checkpoint, checkpoint=checkpoint(1, name, "finished", tmp_path))
    expected = frozen(1, name, "answers")["predict"]
    for model in case.load(folder / "model.npz"), from_state, from_checkpoint:
        torch.testing.assert_close(model.predict(*case.inputs()), expected, rtol=0, atol=1e-5)
