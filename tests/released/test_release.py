"""Files from commit 7d757fe still work. Only public names may appear here."""

import lzma

import dgl
import numpy as np
import pytest
import torch

from tests.released.cases import CASES, FILES

each_case = pytest.mark.parametrize("name", CASES)


def frozen(name, file):
    with np.load(FILES / name / f"{file}.npz") as archive:
        return {key: torch.tensor(array) for key, array in archive.items()}


def copied(name, file, folder):
    path = folder / f"{file}.npz"
    path.write_bytes(lzma.decompress((FILES / name / f"{file}.npz.xz").read_bytes()))
    return path


def assert_answers(name, model):
    actual, expected = CASES[name].answers(model), frozen(name, "answers")
    # Logits and states are unbounded, so their rounding grows with their size.
    for key in expected.keys() & {"logits", "last hop_states"}:
        torch.testing.assert_close(actual.pop(key), expected.pop(key), rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5)


def assert_starts_with(history, columns):
    for key, column in columns.items():
        actual = [record[key] for record in history[: len(column)]]
        np.testing.assert_array_equal(actual, column.numpy(), err_msg=key)


@each_case
def test_a_saved_model_answers_as_it_did(name):
    assert_answers(name, CASES[name].load(FILES / name / "model.npz"))


@each_case
def test_a_model_saved_again_answers_as_it_did(name, tmp_path):
    CASES[name].load(FILES / name / "model.npz").save(tmp_path / "again.npz")
    assert_answers(name, CASES[name].load(tmp_path / "again.npz"))


@each_case
def test_a_state_dict_loads_and_answers_as_it_did(name):
    model = CASES[name].build()
    state = torch.load(FILES / name / "state_dict.pt", weights_only=True)
    model.load_state_dict(state, strict=True)
    assert_answers(name, model.eval())


@each_case
def test_a_finished_checkpoint_returns_its_history_and_its_model(name, tmp_path):
    case, columns, trained = CASES[name], frozen(name, "history"), []
    torch.manual_seed(1)
    model = case.build()
    path = copied(name, "finished", tmp_path)
    history = case.fit(model, checkpoint=path, callback=trained.append)
    assert trained == []
    assert len(history) == len(columns["epoch"])
    assert_starts_with(history, columns)
    expected = frozen(name, "answers")["predict"]
    torch.testing.assert_close(model.predict(*case.inputs()), expected, rtol=0, atol=1e-5)


@each_case
def test_a_half_finished_checkpoint_resumes(name, tmp_path):
    case, columns, trained = CASES[name], frozen(name, "history"), []
    epochs = columns["epoch"].tolist()
    half = len(epochs) // 2
    torch.manual_seed(1)
    model, path = case.build(), copied(name, "half", tmp_path)
    history = case.fit(model, checkpoint=path, callback=trained.append)
    assert [record["epoch"] for record in trained] == epochs[half:]
    assert [record["epoch"] for record in history] == epochs
    assert_starts_with(history, {key: columns[key][:half] for key in columns.keys() - {"kept"}})
    assert sum(record["kept"] for record in history) == 1

    # Training may have changed, so the rest of the fit need only be about as good.
    labels, probs = case.data()["labels"], model.predict(*case.inputs())
    assert ((probs >= 0) & (probs <= 1)).all()
    assert accuracy(probs, labels) >= accuracy(frozen(name, "answers")["predict"], labels) - 0.1

    # The file that the resumed fit left is a finished checkpoint of the same call.
    again = case.fit(case.build(), checkpoint=path, callback=lambda _: pytest.fail("It trained."))
    np.testing.assert_equal(again, history)


def accuracy(probs, labels):
    predicted = probs.argmax(dim=1) if labels.ndim == 1 else probs > 0.5
    return (predicted == labels).float().mean()


def other_data(data):
    """Arguments of ``fit``, each a little different from the checkpoint's."""
    feat, labels, train_mask = data["feat"] * 1, data["labels"].clone(), data["train_mask"].clone()
    feat[0, feat[0].argmax()] += 1
    labels[0], train_mask[0] = labels[1], False
    other = {"feat": feat, "labels": labels, "train_mask": train_mask}
    if data["edge_weight"] is not None:
        other["edge_weight"] = data["edge_weight"].flip(0)
    if data["graph"] is not None:
        src, dst = data["graph"].edges()
        other["graph"] = dgl.graph((src, dst.roll(1)), num_nodes=len(labels))
    return other


@each_case
@pytest.mark.parametrize("file", ["half", "finished"])
def test_a_checkpoint_is_refused_under_another_call(name, file, tmp_path):
    case, path = CASES[name], copied(name, file, tmp_path)
    before = path.read_bytes()
    settings = other_data(case.data()) | {"lr": 0.123, "epochs": 37}
    calls = [({}, {key: value}) for key, value in settings.items()]
    for options, changes in [*calls, ({"prior_precision": 0.456}, {})]:
        model = case.build(**options)
        # The spaces keep the pattern from matching this test's name in the path.
        with pytest.raises(ValueError, match=r"(^| )checkpoint "):
            case.fit(model, checkpoint=path, **changes)
    assert path.read_bytes() == before
