"""Write ``files/`` with the released code, which must be first on the path.

git worktree add ../released 7d757fe
PYTHONPATH=../released python tests/released/freeze.py
"""

import ast
import contextlib
import hashlib
import importlib
import inspect
import json
import lzma
import re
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
    PYRO_CASES,
    sample_sites,
    traces,
)

import dgl_bayes_gsl

PACKAGE = Path(dgl_bayes_gsl.__file__).parent
SOURCE_DIGEST = "d5a688368ab7819e91dae822aaf59db6bf0026d9abeff4575890783540ea7a53"
PROTOCOLS = {"__call__", "__iter__", "__len__"}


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


def documented_names():
    """Each name in the first two tables of docs/api.md, after its module."""
    text = (PACKAGE.parent / "docs" / "api.md").read_text().split("\n## ")[0]
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        for row in table.splitlines()[2:]:
            first, second = (re.findall(r"`(\w+)`", cell) for cell in row.split("|")[1:3])
            if table.startswith("| Module"):
                yield from ((f"dgl_bayes_gsl.{first[0]}", name) for name in second)
            else:
                yield from (("dgl_bayes_gsl", name) for name in first)


def parameters(function):
    return [
        f"{p.name} {p.kind.name} {'required' if p.default is p.empty else 'optional'}"
        for p in inspect.signature(function).parameters.values()
    ]


def signatures():
    """Parameters by ``module:name``; None for a property, a field or an exception."""
    found = {}
    for module, name in documented_names():
        value, key = getattr(importlib.import_module(module), name), f"{module}:{name}"
        is_error = inspect.isclass(value) and issubclass(value, Exception)
        found[key] = None if is_error else parameters(value)
        own = [c for c in getattr(value, "__mro__", ()) if c.__module__.startswith(PACKAGE.name)]
        for member in sorted({member for base in own for member in vars(base)}):
            if not member.startswith("_") or member in PROTOCOLS:
                attribute = getattr(value, member)
                found[f"{key}.{member}"] = parameters(attribute) if callable(attribute) else None
    return found


def sites():
    return {
        name: {
            part: {"sites": sample_sites(trace), "parameters": sorted(trace.param_nodes)}
            for part, trace in traces(CASES[name]).items()
        }
        for name in PYRO_CASES
    }


def example_flags():
    """Each example's flags, with their choices if they have any."""
    found = {}
    for path in sorted((PACKAGE.parent / "examples").glob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "add_argument":
                choices = [ast.literal_eval(k.value) for k in node.keywords if k.arg == "choices"]
                found.setdefault(path.name, {})[node.args[0].value] = choices[0] if choices else []
    return found


def main():
    check_source()
    FILES.mkdir(exist_ok=True)
    write_data()
    for name, case in CASES.items():
        write_case(case, FILES / name)
    tables = {"signatures": signatures(), "sites": sites(), "flags": example_flags()}
    for name, table in tables.items():
        (FILES / f"{name}.json").write_text(json.dumps(table, indent=1) + "\n")


if __name__ == "__main__":
    main()
