"""A learner tells added nodes from fitted ones, and writes down no hash of any row."""

import pickle

import numpy as np
import pytest
import torch

from dgl_bayes_gsl import LAG, DepthGNN
from dgl_bayes_gsl.data.known_rows import KnownRows, fingerprints
from dgl_bayes_gsl.io import archive
from tests.estimators.data import CLASSES, EDGES, FEAT, TRAIN
from tests.released import estimators
from tests.released.files import copied, folder_of
from tests.released.learners import CASES

FITTED = [5, 3, 5, 9]


def holds_any(path, prints):
    content = path.read_bytes()
    return any(one.tobytes() in content for one in prints[prints != 0].numpy())


def added(rows, prints):
    return rows.added(torch.tensor(prints)).tolist()


@pytest.mark.parametrize(
    ("prints", "expected"),
    [
        ([9, 3, 5, 5], []),
        ([*FITTED, 7, 3, 8], [4, 6]),
        ([7, 8, 3, 9, 5], [0, 1]),
        ([5, 3, 7, 9], []),
        ([1, 2, 4, 6, 7], []),
    ],
)
def test_nodes_are_added_before_or_after_all_the_fitted_ones(prints, expected):
    (rows := KnownRows()).remember(torch.tensor(FITTED))
    assert added(rows, prints) == expected


def test_an_older_state_tells_nodes_in_any_order_until_it_is_saved():
    old, again = KnownRows(), KnownRows()
    old.load_state_dict({"prints": torch.tensor(FITTED).unique()})
    old.load_state_dict(old.state_dict())
    again.load_state_dict(old.state_dict())
    assert added(old, [5, 7, 3]) == [1]
    for rows in (again, pickle.loads(pickle.dumps(old))):
        assert (added(rows, [5, 7, 3]), added(rows, [*FITTED, 7])) == ([], [4])


@pytest.mark.parametrize("learner", [LAG, DepthGNN])
@pytest.mark.parametrize("calibrate", [False, True])
def test_nothing_that_a_learner_writes_holds_a_rows_hash(learner, calibrate, tmp_path):
    model, settings = learner(5, 3), {"epochs": 2, "calibrate": calibrate, "progress": False}
    # Only a second fit's checkpoint holds what a first one remembered.
    for checkpoint in (None, tmp_path / "fit"):
        model.fit(torch.tensor(EDGES), FEAT, CLASSES, TRAIN, checkpoint=checkpoint, **settings)
    model.save(tmp_path / "model")
    torch.save(model.state_dict(), tmp_path / "state")
    torch.save(model, tmp_path / "pickle")
    assert not any(holds_any(path, fingerprints(torch.tensor(FEAT))) for path in tmp_path.iterdir())


def test_saving_an_old_learner_again_drops_its_hashes(tmp_path):
    case, path = CASES["lag_own_weight"], folder_of(2, "lag_own_weight") / "model.npz"
    prints = archive.read(path, "LAG").state["fitted rows"]
    (model := case.load(path)).save(tmp_path / "model")
    torch.save(model.state_dict(), tmp_path / "state")
    assert holds_any(path, prints)
    assert not any(holds_any(path, prints) for path in tmp_path.iterdir())


def test_resuming_an_old_checkpoint_drops_its_hashes(tmp_path):
    path, prints = (
        copied(folder_of(2, "lag_own_weight") / "half.npz", tmp_path),
        torch.tensor([3**37]),
    )
    _, options, state = archive.read(path, "LAG checkpoint")
    for tensors in (state["module"], state["kept"][1], state["earlier"][1]):
        tensors["fitted rows"] = prints  # As in a second fit.
    archive.write(path, "LAG checkpoint", options, state)
    case = CASES["lag_own_weight"]
    case.fit(case.build(), checkpoint=path)
    assert not holds_any(path, prints)


def test_saving_an_old_estimator_again_keeps_only_the_labelled_rows_hashes(tmp_path):
    case = estimators.CASES["classes_words"]
    path = copied(folder_of(2, "classes_words") / "model.npz", tmp_path)
    prints = fingerprints(torch.tensor(case.inputs()[1].toarray()))
    unlabelled = torch.tensor(np.setdiff1d(prints, prints[: estimators.N_LABELS]))
    case.estimator.load(path).save(tmp_path / "again")
    assert holds_any(path, unlabelled)
    assert not holds_any(tmp_path / "again", unlabelled)
