"""A file that lacks a part, or claims more than it holds, is refused before much is allocated."""

import io
import json
import re
import zipfile

import numpy as np
import pytest
import torch

from dgl_bayes_gsl import LAG, DepthGNN, NodeClassifier
from dgl_bayes_gsl.io import archive, recipe
from tests.estimators.data import CLASSES, EDGES, FEAT, TRAIN, estimator
from tests.released.files import arrays_in

HUGE = 10**12
# The space keeps it from matching a test's name in the path.
refused = lambda: pytest.raises(ValueError, match=" damaged")  # noqa: E731


def fit(path):
    model = DepthGNN(5, 3, 2, hop="convolution")
    model.fit(torch.tensor(EDGES), FEAT, CLASSES, TRAIN, epochs=1, checkpoint=path, progress=False)


WRITERS = {
    "LAG": lambda path: LAG(5, 3).save(path),
    "DepthGNN": lambda path: DepthGNN(5, 3, 2, hop="convolution").save(path),
    "DepthGNN checkpoint": fit,
    "NodeClassifier": lambda path: estimator().fit(EDGES, FEAT, CLASSES, TRAIN).save(path),
}
READERS = dict(zip(WRITERS, (LAG.load, DepthGNN.load, fit, NodeClassifier.load), strict=True))
each_kind = pytest.mark.parametrize("kind", WRITERS)


@pytest.fixture(scope="module")
def contents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    for kind, write in WRITERS.items():
        write(folder / kind)
    return {kind: (folder / kind).read_bytes() for kind in WRITERS}


@pytest.fixture
def path(kind, contents, tmp_path):
    (tmp_path / "file.npz").write_bytes(contents[kind])
    return tmp_path / "file.npz"


def change_header(path, change):
    arrays = arrays_in(path)
    header = change(bytes(arrays["header"]).decode())
    np.savez(path, **arrays | {"header": np.frombuffer(header.encode(), np.uint8)})


@each_kind
@pytest.mark.parametrize(
    "change",
    [{"state": None}, {"state": []}, {"state": {"dict": []}}, {"options": 1}, {"format": None}],
    ids=str,
)
def test_a_header_that_lacks_a_part(kind, path, change):
    change_header(path, lambda text: json.dumps(json.loads(text) | change))
    with refused():
        READERS[kind](path)


@each_kind
def test_a_state_that_lacks_any_one_part(kind, path):
    _, options, state = archive.read(path, kind)
    for name in state:
        archive.write(path, kind, options, {k: v for k, v in state.items() if k != name})
        with refused():
            READERS[kind](path)


@each_kind
@pytest.mark.parametrize("name", ["0.npy", "header.npy"])
@pytest.mark.parametrize("directory_agrees", [False, True])
def test_an_array_that_claims_terabytes(kind, path, contents, name, directory_agrees):
    claim = {"descr": "|u1", "fortran_order": False, "shape": (HUGE,)}
    np.lib.format.write_array_header_1_0(start := io.BytesIO(), claim)
    with zipfile.ZipFile(io.BytesIO(contents[kind])) as old, zipfile.ZipFile(path, "w") as new:
        for member in old.namelist():
            new.writestr(member, start.getvalue() if member == name else old.read(member))
        new.getinfo(name).file_size += HUGE * directory_agrees
    with refused():
        READERS[kind](path)


@each_kind
def test_a_compressed_copy_opens(kind, path):
    np.savez_compressed(path, **arrays_in(path))
    READERS[kind](path)


@pytest.mark.parametrize(
    ("kind", "name", "size"),
    [("LAG", name, HUGE) for name in ("in_feats", "n_classes", "hidden", "hops", "edge_feats")]
    + [("DepthGNN", name, HUGE) for name in ("in_feats", "truncation", "n_samples")]
    + [("DepthGNN", "hidden", 10**6), ("DepthGNN", "truncation", 10**7)],
)
def test_an_option_that_claims_terabytes(kind, path, name, size):
    _, options, state = archive.read(path, kind)
    archive.write(path, kind, options | {name: size}, state)
    with refused():
        READERS[kind](path)


@pytest.mark.parametrize("kind", ["LAG", "DepthGNN", "DepthGNN checkpoint"])
def test_a_recipe_that_claims_terabytes(kind, path):
    _, options, state = archive.read(path, kind)
    tensors = state.get("module", state)
    tensors["recipe"] = recipe.to_tensor(recipe.from_tensor(tensors["recipe"]) | {"hidden": HUGE})
    archive.write(path, kind, options, state)
    with refused():
        READERS[kind](path)


@pytest.mark.parametrize("kind", ["NodeClassifier"])
@pytest.mark.parametrize("before", ['"width", ', '"n_draws", ', '"keys", [', '"classification", ['])
def test_a_record_that_claims_terabytes(kind, path, before):
    change_header(path, lambda text: re.sub(re.escape(before) + r"\d+", f"{before}{HUGE}", text))
    with refused():
        READERS[kind](path)
