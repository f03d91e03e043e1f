"""Write the files of a release that has a new format. From the repository's root:

mkdir ../released && git archive COMMIT dgl_bayes_gsl | tar -x -C ../released
PYTHONPATH=../released:. python tests/released/freeze.py

Commit 7d757fe wrote ``format_1/``, and 8e7ba6f ``format_2/``. No file is ever written again.
"""

import contextlib
from unittest.mock import patch

import numpy as np
import torch

from dgl_bayes_gsl.io.archive import FORMAT
from tests.estimators.data import few_epochs
from tests.released import estimators, learners
from tests.released.files import compress, folder_of

# These are slow to resume, and format 1 has them. Other cases take their default options too.
SKIPPED = {"lag_defaults", "lag_no_graph", "lag_sampler", "binary_residual", "depth_defaults"}


class Interrupted(Exception):
    pass


def write_learner(case, folder):
    torch.manual_seed(0)
    model = case.build()
    history = case.fit(model, checkpoint=folder / "finished.npz")
    model.save(folder / "model.npz")
    torch.save(model.state_dict(), folder / "state_dict.pt")
    np.savez_compressed(folder / "answers.npz", **case.answers(model))
    columns = {key: [record[key] for record in history] for key in history[0]}
    np.savez_compressed(folder / "history.npz", **columns)

    half = len(history) // 2

    def interrupt(record):
        if record["epoch"] > half:
            raise Interrupted

    torch.manual_seed(0)
    with contextlib.suppress(Interrupted):
        path = folder / "half.npz"
        case.fit(case.build(), checkpoint=path, checkpoint_every=half, callback=interrupt)
    for name in ("finished", "half"):
        compress(folder / f"{name}.npz")


def write_estimator(case, folder):
    """Its members are cut down to keep the file small, and none is dropped for its low weight."""
    members = "dgl_bayes_gsl.estimators.members"
    with (
        few_epochs(30),
        patch(f"{members}.forest._N_TREES", 20),
        patch.multiple(f"{members}.residual", _BLOCKS=1, _EPOCHS=20),
        patch(f"{members}.process._LEAST_LABELS_FOR_VIEWS", 1),
        patch("dgl_bayes_gsl.estimators.problem._N_FOLDS", 2),
        patch.multiple("dgl_bayes_gsl.inference.pooling", _LEAST_WEIGHT=0, _START_SLOPE=0),
    ):
        model = case.fit()
    model.save(folder / "model.npz")
    compress(folder / "model.npz")
    np.savez_compressed(folder / "answers.npz", **case.answers(model))


def write_laplace_gnn(case, folder):
    torch.manual_seed(0)
    model = case.fit()
    torch.save(model, folder / "model.pt")
    np.savez_compressed(folder / "answers.npz", **case.answers(model))


def main():
    folder_of(FORMAT, "").mkdir()  # This fails if the format has its files.
    for write, cases in [
        (write_learner, learners.CASES),
        (write_estimator, estimators.CASES),
        (write_laplace_gnn, learners.LAPLACE_CASES),
    ]:
        for name in [name for name in cases if name not in SKIPPED]:
            folder_of(FORMAT, name).mkdir()
            write(cases[name], folder_of(FORMAT, name))


if __name__ == "__main__":
    main()
