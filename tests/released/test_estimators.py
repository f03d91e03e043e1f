"""Released estimators open whole and keep every answer. Only public names may appear here."""

import numpy as np
import pytest

from tests.released.estimators import CASES
from tests.released.files import arrays_in, copied, folder_of, frozen_cases


def loaded(version, name, folder):
    return CASES[name].estimator.load(copied(folder_of(version, name) / "model.npz", folder))


def assert_answers(version, name, model):
    found, frozen = CASES[name].answers(model), arrays_in(folder_of(version, name) / "answers.npz")
    for key, expected in frozen.items():
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found[key], expected, rtol=0, atol=1e-5, err_msg=key)
        else:
            np.testing.assert_array_equal(found[key], expected, err_msg=key)


@pytest.mark.parametrize(("version", "name"), frozen_cases(CASES))
def test_an_estimator_answers_as_it_did_after_it_is_opened_and_saved_again(version, name, tmp_path):
    loaded(version, name, tmp_path).save(tmp_path / "again")
    model, members = CASES[name].estimator.load(tmp_path / "again"), CASES[name].members
    assert_answers(version, name, model)
    assert model.members == (members and list(members))
    # Otherwise a member could change unnoticed.
    assert all(model.report().members[member] > 0.03 for member in members or ())
