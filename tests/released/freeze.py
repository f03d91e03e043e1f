"""Write ``files/`` with the released code, which must be first on the path.

git worktree add ../released 7d757fe
PYTHONPATH=../released python tests/released/freeze.py
"""

import contextlib
import hashlib
import lzma
from pathlib import Path

import numpy as np
import torch
from cases import (
    CASES,
    FILES,
    N_CLASSES,
    N_DENSE,
    N_NODES,
    N_WORDS,
)

import dgl_bayes_gsl

PACKAGE = Path(dgl_bayes_gsl.__file__).parent
SOURCE_DIGEST = "d5a688368ab7819e91dae822aaf59db6bf0026d9abeff4575890783540ea7a53"


class Interrupted(Exception):
    pass


def check_source():
    source = b"".join(path.read_bytes() for path in sorted(PACKAGE.rglob("*.py")))
    if hashlib.sha256(source).hexdigest() != SOURCE_DIGEST:
        raise SystemExit(f"{PACKAGE} is not the package of 7d757fe.\n\n{__doc__}")


def write_data():
    """A planted graph with repeats, one-way edges, a self-loop and an isolated last node."""
    rng, nodes = np.random.default_rng(0), np.arange(N_NODES)
    classes = nodes % N_CLASSES
    chance = np.where(classes[:, None] == classes, 0.14, 0.02)
    edges = np.stack((rng.random(chance.shape) < chance)[:-1, :-1].nonzero())
    edges = np.concatenate([edges, edges[:, :3], [[5], [5]]], axis=1)
    dense = 2 * np.eye(N_CLASSES, N_DENSE)[classes] + rng.normal(0, 0.8, (N_NODES, N_DENSE))
    words = rng.poisson(np.where(classes[:, None] == np.arange(N_WORDS) % N_CLASSES, 0.22, 0.02))
    weight = rng.uniform(0.5, 3, edges.shape[1])
    weight[10] = 0
    np.savez_compressed(
        FILES / "data.npz",
        edges=edges,
        edge_weight=weight.astype("float32"),
        dense=dense.astype("float32"),
        words=words.astype("float32"),
        classes=classes,
        tags=(classes[:, None] != np.arange(N_CLASSES)).astype("int64"),
        train_mask=nodes < 18,
        val_mask=(nodes >= 18) & (nodes < 33),
    )


def write_case(case, folder):
    folder.mkdir(exist_ok=True)
    for old in folder.iterdir():
        old.unlink()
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

    # A checkpoint holds the model three times.
    for path in (folder / "finished.npz", folder / "half.npz"):
        path.with_suffix(".npz.xz").write_bytes(lzma.compress(path.read_bytes()))
        path.unlink()


def main():
    check_source()
    FILES.mkdir(exist_ok=True)
    write_data()
    for name, case in CASES.items():
        write_case(case, FILES / name)


if __name__ == "__main__":
    main()
