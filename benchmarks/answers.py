"""Whether the estimators' answers are true, and how they bear awkward labels and graphs.

python -m benchmarks.answers DATA_DIR [--trials ...] [--seeds N]

Scores, sets and the guard on unchanged data come from the log of ``benchmarks.estimators``.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from benchmarks import script
from benchmarks.datasets import Dataset, Split, random_split
from benchmarks.estimators import by_row, fitted, predictions, report_figures, rounded
from benchmarks.learners import baseline
from benchmarks.records import Records, mean_and_error, print_table
from benchmarks.rows import ROWS, load, merit, split_of

CORA, ACM, DBLP, LASTFM = "cora public", "acm:20", "dblp:20", "lastfm_asia_bare"
SIX = CORA, "citeseer public", ACM, DBLP, "blogcatalog:20", LASTFM
Figures = dict[str, float]


def score_with(data: Dataset, train: Tensor, test: Tensor, seed: int) -> float:
    return merit(predictions(fitted(data, train, seed)[0], data), data.labels, test)


def random_edges(data: Dataset, split: Split, seed: int) -> Figures:
    """As many edges, between random nodes, so the gain should be 0."""
    data = data._replace(graph=torch.randint(len(data.labels), data.graph.shape))
    # Only those that the gain rests on.
    members = ["process", "trees", "process_no_graph", "trees_no_graph"]
    gain = (
        fitted(data, split.train, seed, members[: 2 if data.feat is None else 4])[0]
        .report()
        .graph_gain
    )
    return {"gain": 100 * gain.value, "% above 0": 100.0 * (gain.low > 0)}


def flipped_labels(data: Dataset, split: Split, seed: int) -> Figures:
    """A fifth of the training labels get another class. ROC AUC is `doubtful_labels`'."""
    ids = _shuffled(split.train)[: int(split.train.sum()) // 5]
    noisy = data.labels.clone()
    noisy[ids] = (noisy[ids] + torch.randint(1, data.n_classes, ids.shape)) % data.n_classes
    model, _ = fitted(data._replace(labels=noisy), split.train, seed)
    found = model.doubtful_labels()
    auc = roc_auc_score((noisy != data.labels)[found.ids], found.doubt)
    return {"score": merit(predictions(model, data), data.labels, split.test), "ROC AUC": 100 * auc}


def labelled_hubs(data: Dataset, split: Split, seed: int) -> Figures:
    """The tenth of highest degree is labelled. The tuned GCN has a random tenth to validate on."""
    pairs = torch.cat([data.graph, data.graph.flip(0)], dim=1).unique(dim=1)
    degree = pairs[0].bincount(minlength=len(data.labels)) + torch.rand(len(data.labels))
    train = degree > degree.quantile(0.9)
    val = ~train & (torch.rand(len(train)) < 1 / 9)
    split = Split(train, val, ~train & ~val)
    gcn = merit(baseline("GCN", data, split, seed), data.labels, split.test)
    return {"score": score_with(data, train, split.test, seed), "GCN": gcn}


def added_nodes(data: Dataset, split: Split, seed: int) -> Figures:
    """The fit lacks an unlabelled twentieth. The rest is scored without and with those nodes."""
    n_nodes, new = len(data.labels), _shuffled(~split.train)[: len(data.labels) // 20]
    order = torch.isin(torch.arange(n_nodes), new).argsort(stable=True)
    edges, n_old = order.argsort()[data.graph], n_nodes - len(new)

    def first(count: int) -> Dataset:
        feat = None if data.feat is None else data.feat[order[:count].numpy()]
        return Dataset(edges[:, edges.amax(dim=0) < count], feat, data.labels[order[:count]], [])

    old, test = first(n_old), split.test[order[:n_old]]
    model, _ = fitted(old, split.train[order[:n_old]], seed)
    before, after = (predictions(model, part)[:n_old] for part in (old, first(n_nodes)))
    return {"before": merit(before, old.labels, test), "after": merit(after, old.labels, test)}


def labelling(data: Dataset, split: Split, seed: int) -> Figures:
    """From 5 labels a class, 10 more a class in one batch, by `next_to_label` or at random."""
    start, k = torch.zeros_like(split.train), 10 * data.n_classes
    for label in range(data.n_classes):
        start[_shuffled(data.labels == label)[:5]] = True
    advised = fitted(data, start, seed)[0].next_to_label(data.graph, data.feat, k)
    choices = {"advised": torch.as_tensor(advised), "at random": _shuffled(~start)[:k]}
    trains = {name: start.index_fill(0, ids, True) for name, ids in choices.items()}
    test = ~(trains["advised"] | trains["at random"])
    return {name: score_with(data, train, test, seed) for name, train in trains.items()}


def unseen_classes(data: Dataset, split: Split, seed: int) -> Figures:
    """The last three classes have no label. The figures are ROC AUCs of `uncertainty` for them."""
    is_unseen = data.labels >= data.n_classes - 3
    model, _ = fitted(data, split.train & ~is_unseen, seed)
    parts = model.uncertainty(data.graph, data.feat)._asdict().items()
    return {
        name.replace("_", " "): 100 * roc_auc_score(is_unseen[split.test], part[split.test.numpy()])
        for name, part in parts
    }


def random_labels(data: Dataset, split: Split, seed: int) -> Figures:
    """A random twentieth is labelled. A GCN gets another, to tune and conformalise on."""
    split = random_split(len(data.labels), seed, 0.05, 0.05)
    own = report_figures(fitted(data, split.train, seed)[0], data, split.test)
    probs = baseline("GCN", data, split, seed)
    held = probs[split.val].gather(1, data.labels[split.val, None])[:, 0]
    sets = probs[split.test] >= held.kthvalue(math.floor((len(held) + 1) / 10)).values
    return {
        "score": 100 * own["score"],
        "expected": 100 * own["expected"][0],
        "coverage": 100 * own["coverage"],
        "size": own["size"],
        "GCN's size": float(sets.sum(dim=1).clamp(min=1).double().mean()),
        "% unlike": 100.0 * own["unlike"],
    }


TRIALS: dict[str, tuple[Callable[[Dataset, Split, int], Figures], tuple[str, ...]]] = {
    "labelled hubs": (labelled_hubs, (CORA, ACM, LASTFM)),
    "added nodes": (added_nodes, (CORA, LASTFM)),
    "flipped labels": (flipped_labels, SIX),
    "random edges": (random_edges, SIX),
    "unseen classes": (unseen_classes, (CORA,)),
    "labelling": (labelling, SIX),
    "random labels": (random_labels, SIX),
}


def report(records: Records) -> None:
    rows = by_row(Records(records.path.with_name("estimators.jsonl")))
    means = {row: np.mean([*map(_truthfulness, runs)], axis=0) for row, runs in rows.items()}
    table = [[row, str(len(rows[row])), *(f"{x:.1f}" for x in means[row])] for row in rows]
    for name, is_attacked in {"clean": False, "attacked": True}.items():
        if group := [means[row] for row in rows if ("attacked" in row) == is_attacked]:
            *first, _, gain, unlike = (f"{x:.1f}" for x in np.mean(group, axis=0))
            table.append([f"Mean of the {name} rows", "", *first, "", gain, unlike])
    header = "Expected score's error", "% in its interval", "% covered", "Size", "% gain above 0"
    print_table(["", "Runs", *header, "% unlike"], table)
    table = []
    for trial, (_, names) in TRIALS.items():
        for row in names:
            if runs := [run["figures"] for run in records.select(trial=trial, row=row)]:
                cells = (
                    f"{name} {mean_and_error([run[name] for run in runs])}" for name in runs[0]
                )
                table.append([trial, ROWS[row].source, str(len(runs)), "; ".join(cells)])
    print_table(["Trial", "Graph", "Runs", "Figures"], table)
    print_table(["Trial", "Is"], [[trial, run.__doc__] for trial, (run, _) in TRIALS.items()])


def _truthfulness(run: dict[str, Any]) -> list[float]:
    expected, low, high = run["expected"]
    shares = abs(expected - run["score"]), low <= run["score"] <= high, run["coverage"]
    return [
        *(100 * s for s in shares),
        run["size"],
        100 * (run["gain"][1] > 0),
        100 * run["unlike"],
    ]


def _shuffled(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0][torch.randperm(int(mask.sum()))]


def main() -> None:
    parser = script.start(__doc__)
    parser.add_argument("--trials", nargs="*", choices=TRIALS, default=list(TRIALS))
    parser.add_argument("--rows", nargs="*", choices=SIX, default=SIX, metavar="ROW")
    parser.add_argument("--seeds", type=int, default=3, metavar="N")
    arguments = parser.parse_args()
    records = Records(arguments.results / "answers.jsonl")
    for seed in range(arguments.seeds):
        for trial in arguments.trials:
            measure, rows = TRIALS[trial]
            for row in (row for row in rows if row in arguments.rows):
                key = {"trial": trial, "row": row, "seed": seed}
                if not records.select(**key):
                    data = load(arguments.data, ROWS[row])
                    torch.manual_seed(seed)
                    figures = measure(data, split_of(ROWS[row], data, seed), seed)
                    records.append(key | {"figures": rounded(figures)})
    report(records)


if __name__ == "__main__":
    main()
