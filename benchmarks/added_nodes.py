"""Scoring one new node from its neighbourhood, beside predicting the whole graph.

python -m benchmarks.added_nodes DATA_DIR [--sizes N ...]
"""

from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks import script
from benchmarks.estimators import rounded
from benchmarks.real_tables import timed
from benchmarks.records import Records, print_table
from benchmarks.rows import ROWS, load
from dgl_bayes_gsl import NodeClassifier

N_LABELS, N_NEW, N_CLASSES = 400, 200, 4
# The whole graph is predicted again after this many nodes, or after this share of a large one.
BATCH, BATCH_SHARE = 10, 0.001


def planted(count: int) -> tuple[np.ndarray, Any, np.ndarray]:
    """Ten edges a node, six in ten within its class, and 16 weak features."""
    random = np.random.default_rng(0)
    classes = np.arange(count) % N_CLASSES
    src, dst = np.arange(count).repeat(5), random.integers(count - N_CLASSES, size=5 * count)
    dst += (src - dst) % N_CLASSES * (random.random(len(src)) < 0.45)
    feat = random.normal(size=(count, 16)) + 0.7 * np.eye(16)[classes]
    return np.stack([src, dst]), feat.astype("float32"), classes


def cora(folder: Path) -> tuple[np.ndarray, Any, np.ndarray]:
    data = load(folder, ROWS["cora public"])
    order = np.random.default_rng(0).permutation(len(data.labels))
    feat = scipy.sparse.csr_array(data.feat)[order]
    return order.argsort()[data.graph.numpy()], feat, data.labels.numpy()[order]


def run(edges: np.ndarray, feat: Any, classes: np.ndarray) -> dict[str, Any]:
    """The last nodes come one at a time, each with its edges to those before it."""
    count, later = len(classes) - N_NEW, edges.max(axis=0)

    def first(n_nodes: int) -> tuple[np.ndarray, Any]:
        return edges[:, later < n_nodes], feat[:n_nodes]

    model = NodeClassifier(random_state=0, progress=False)
    nodes = model.fit(*first(count), classes[:count], range(N_LABELS)).on(*first(count))
    agrees, covers, seconds, whole_seconds = [], [], [], []
    size = max(BATCH, int(BATCH_SHARE * count))
    for batch in np.array_split(np.arange(count, len(classes)), max(N_NEW // size, 1)):
        for node in batch:
            own = edges[:, later == node], feat[[node]]
            seconds.append(
                timed(lambda own=own, node=node: nodes.add(*own).predict_proba([node]))[1]
            )
        whole, spent = timed(model.predict, *first(batch[-1] + 1))
        whole_seconds.append(spent)
        for node in batch:
            with nodes._at([node]) as (predictions, row):
                agrees.append(int(predictions.decisions[row]) == whole[node])
                covers.append(bool(predictions.sets(0.9, None)[row, classes[node]]))
    figures = {"agrees": float(np.mean(agrees)), "covers": float(np.mean(covers))}
    times = {
        "seconds": median(seconds),
        "mean": float(np.mean(seconds[1:])),
        "whole": median(whole_seconds),
    }
    return rounded(figures | times | {"members": [*model.report().members]})


def report(records: Records) -> None:
    table = [
        [
            found["graph"],
            *(f"{100 * found[share]:.1f}" for share in ("agrees", "covers")),
            *(f"{1000 * found[part]:,.0f}" for part in ("seconds", "mean", "whole")),
        ]
        for found in records.select()
    ]
    header = "% with the same class", "% covered", "Median ms a node", "Mean", "Whole prediction"
    print_table(["", *header], table)


def main() -> None:
    parser = script.start(__doc__)
    parser.add_argument("--sizes", nargs="*", type=int, default=[2000, 200_000], metavar="N")
    arguments = parser.parse_args()
    records = Records(arguments.results / "added_nodes.jsonl")
    graphs = {"cora": partial(cora, arguments.data)}
    graphs |= {f"{count:,} nodes": partial(planted, count + N_NEW) for count in arguments.sizes}
    for name, make in graphs.items():
        records.ensure(lambda make=make: run(*make()), graph=name)
    report(records)


if __name__ == "__main__":
    main()
