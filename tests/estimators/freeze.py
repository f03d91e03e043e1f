"""Write the saved estimator that must keep its answers: ``python -m tests.estimators.freeze``.

It has every member, each cut down to keep the file small. Once released, it is never rewritten.
"""

import zipfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

from dgl_bayes_gsl.estimators.members import MEMBERS, forest, residual
from dgl_bayes_gsl.inference import pooling
from dgl_bayes_gsl.io.archive import FORMAT
from tests.estimators.data import KEYS, LINKS, NAMES, TABLE, TRAIN, estimator, few_epochs

FOLDER = Path(__file__).parents[1] / "fixtures"
FEAT = TABLE.assign(e=np.where(TABLE["e"] > 0, "high", "low"), d=TABLE["d"].where(TABLE["d"] < 1))


def answers(model):
    """On the fitted graph, and on one whose nodes it does not know."""
    graphs = {"fitted": (LINKS, FEAT), "other": (LINKS + "'", FEAT.set_axis(KEYS + "'"))}
    found = {name: model.predict_proba(*graph).to_numpy() for name, graph in graphs.items()}
    found["trust"] = model.suspicious_edges(LINKS, FEAT).trust
    return found | {"doubt": model.doubtful_labels().doubt.to_numpy()}


def compress(path):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


if __name__ == "__main__":
    with (
        few_epochs(),
        patch.object(forest, "_N_TREES", 10),
        patch.multiple(residual, _BLOCKS=1, _EPOCHS=10),
        patch("dgl_bayes_gsl.estimators.problem._N_FOLDS", 2),
        patch("dgl_bayes_gsl.estimators.members.learners._DEPTH_HOPS", 2),
        patch("dgl_bayes_gsl.estimators.members.process._LEAST_LABELS_FOR_VIEWS", 1),
        patch.multiple(pooling, _LEAST_WEIGHT=0, _START_SLOPE=0),
    ):
        model = estimator(members=list(MEMBERS)).fit(LINKS, FEAT, NAMES[TRAIN][:24])
    model.save(path := FOLDER / f"classifier_format_{FORMAT}.npz")
    compress(path)
    np.savez(path.with_stem(f"{path.stem}_answers"), **answers(model))
