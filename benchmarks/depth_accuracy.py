"""DepthGNN with 20 labels a class: accuracy, calibration, over-smoothing, ablations and kernels.

Usage: python -m benchmarks.depth_accuracy DATA_FOLDER
"""

from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks import networks, script
from benchmarks.datasets import Dataset, Split, load, per_class_split
from benchmarks.records import Records, mean_and_error, print_table
from dgl_bayes_gsl import DepthGNN
from dgl_bayes_gsl.likelihoods import Classes
from dgl_bayes_gsl.metrics import calibration_error, total_variation

SEEDS = {"cora": 5, "citeseer": 5, "pubmed": 3, "coauthor_cs": 3, "coauthor_physics": 3}
CITATIONS = ["cora", "citeseer"]
VARIANT_SEEDS = 3
TRUNCATIONS = [2, 4, 8, 16, 32]

PAPER = {"hop": "convolution", "truncation": 2, "hidden": 16, "dropout": 0.5}
PAPER |= {"feature_noise": False, "consistency": 0.0, "epochs": 200}
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "no kernel": {"kernel": None},
    "no beta process": {"beta_process": False},
    "no skip": {"skip": False},
    "linear kernel": {"kernel": "linear"},
    "polynomial kernel": {"kernel": "polynomial"},
}
VARIANTS |= {f"printed, {name}": PAPER | options for name, options in VARIANTS.items()}
VARIANTS["no consistency"] = {"consistency": 0.0}
# The paper's figures, in the order of SEEDS.
PUBLISHED = {
    "accuracy": ["83.2", "71.5", "78.5", "91.1", "93.1"],
    "ece": ["6.5", "14.6", "5.0", "", ""],
}


def split_of(data: Dataset, seed: int) -> Split:
    return data.standard_splits[0] if data.standard_splits else per_class_split(data.labels, seed)


def score(probs: Tensor, data: Dataset, split: Split, suffix: str = "") -> dict[str, float]:
    error = 100 * calibration_error(probs[split.test], data.labels[split.test])
    accuracy = networks.accuracy(probs, data.labels, split.test)
    return {f"accuracy{suffix}": round(accuracy, 2), f"ece{suffix}": round(error, 2)}


def variation(data: Dataset, scores: Tensor) -> float:
    """The paper's total variation of class scores, for each node, without what all nodes share."""
    return round(total_variation(data.graph, scores - scores.mean(dim=0)) / len(scores), 3)


def run_depth(data: Dataset, seed: int, validates: bool = True, **options: Any) -> dict[str, float]:
    """One fit, scored as it ends and before calibration."""
    torch.manual_seed(seed)
    split, inputs = split_of(data, seed), (data.graph, data.feat)
    fit_options = {key: options.pop(key) for key in ("consistency", "epochs") if key in options}
    model = DepthGNN(data.feat.shape[1], data.n_classes, **options)
    val_mask = split.val if validates else None
    model.fit(*inputs, data.labels, split.train, val_mask, progress=False, **fit_options)
    figures = score(model.predict(*inputs), data, split) | {"scope": model.scope(*inputs)}
    figures["variation"] = variation(data, model.hop_states(*inputs)[-1])
    model.likelihood.scale.fill_(1)
    return figures | score(model.predict(*inputs), data, split, "_uncalibrated")


def run_gcn(data: Dataset, seed: int, depth: int = 2) -> dict[str, float]:
    """A GCN, stopped and calibrated on the same validation labels."""
    torch.manual_seed(seed)
    split, graph = split_of(data, seed), networks.undirected_with_loops(data.graph)
    model = networks.DeepGCN(F.normalize(data.feat), data.n_classes, depth)
    logits = networks.train(model, graph, data.feat, data.labels, split)
    likelihood, held_out = Classes(data.n_classes), data.labels[split.val]
    likelihood.calibrate(logits[None, split.val], held_out, torch.ones(len(held_out)))
    uncalibrated = score(logits.softmax(dim=1), data, split, "_uncalibrated")
    figures = score(likelihood(logits).softmax(dim=1), data, split) | uncalibrated
    return figures | {"variation": variation(data, logits)}


def run_all(records: Records, folder: Path) -> None:
    dataset = cache(lambda name: load(folder / f"{name}.npz"))

    def ensure(graph: str, model: str, n_seeds: int, run: Any, **options: Any) -> None:
        for seed in range(n_seeds):
            job = partial(run, dataset(graph), seed, **options)
            records.ensure(job, graph=graph, model=model, seed=seed)

    for graph, n_seeds in SEEDS.items():
        ensure(graph, "default", n_seeds, run_depth)
        ensure(graph, "no validation", n_seeds, run_depth, validates=False)
        ensure(graph, "GCN", n_seeds, run_gcn)
    for depth in TRUNCATIONS:
        ensure("cora", f"default {depth}", VARIANT_SEEDS, run_depth, truncation=depth)
        ensure("cora", f"GCN {depth}", VARIANT_SEEDS, run_gcn, depth=depth)
    for graph in CITATIONS:
        ensure(graph, "printed, default", SEEDS[graph], run_depth, **PAPER)
    for name, options in VARIANTS.items():
        ensure("cora", name, VARIANT_SEEDS, run_depth, **options)


def figures(records: Records, graph: str, model: str, figure: str = "accuracy") -> list[float]:
    return [row[figure] for row in records.select(graph=graph, model=model)]


def report(records: Records) -> None:
    def cell(graph: str, model: str, figure: str = "accuracy", n_seeds: int | None = None) -> str:
        values = figures(records, graph, model, figure)[:n_seeds]
        return mean_and_error(values) if values else ""

    models = {
        "`DepthGNN`": ("default", ""),
        "`DepthGNN`, `calibrate=False`": ("default", "_uncalibrated"),
        "`DepthGNN`, `val_mask=None`": ("no validation", ""),
        "GCN": ("GCN", ""),
        "GCN, uncalibrated": ("GCN", "_uncalibrated"),
        "The printed model": ("printed, default", ""),
    }
    for figure, title in {"accuracy": "Accuracy", "ece": "Calibration error"}.items():
        rows = [
            [name, *(cell(graph, model, figure + suffix) for graph in SEEDS)]
            for name, (model, suffix) in models.items()
            if figure == "ece" or suffix != "_uncalibrated"
        ]
        print_table([title, *SEEDS], [*rows, ["The paper", *PUBLISHED[figure]]])
    print_table(["", *SEEDS], [["`scope`", *(cell(graph, "default", "scope") for graph in SEEDS)]])
    lines = {
        "`DepthGNN`'s accuracy": ("default", "accuracy"),
        "Its `scope`": ("default", "scope"),
        "The accuracy of a GCN as deep, without skips": ("GCN", "accuracy"),
        "The total variation of `DepthGNN`'s class scores": ("default", "variation"),
        "That of the GCN's": ("GCN", "variation"),
    }
    rows = [
        [name, *(cell("cora", f"{model} {depth}", figure) for depth in TRUNCATIONS)]
        for name, (model, figure) in lines.items()
    ]
    print_table(["Truncation, on Cora", *map(str, TRUNCATIONS)], rows)
    rows = [
        [name, *(cell("cora", m, n_seeds=VARIANT_SEEDS) for m in (name, f"printed, {name}"))]
        for name in VARIANTS
        if not name.startswith("printed")
    ]
    print_table(["Accuracy on Cora", "`DepthGNN`", "The printed model"], rows)


def main() -> None:
    arguments = script.start(__doc__).parse_args()
    records = Records(arguments.results / "depth_accuracy.jsonl")
    run_all(records, arguments.data)
    report(records)


if __name__ == "__main__":
    main()
