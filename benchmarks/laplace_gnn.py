"""LaplaceGNN's calibration, beside the plain network and a temperature from validation labels.

python -m benchmarks.laplace_gnn DATA_DIR
"""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks import datasets, generated, networks, rows, script
from benchmarks.records import Records, mean_and_error, print_table
from benchmarks.user_networks import NETWORKS, STOPS, trained
from dgl_bayes_gsl import LaplaceGNN
from dgl_bayes_gsl.likelihoods.base import best_scale
from dgl_bayes_gsl.metrics import calibration_error
from dgl_bayes_gsl.ops.sparse import compress, from_scipy

ROWS = "cora public", "citeseer public", "acm:20", "dblp:20", "blogcatalog:20", "chameleon_filtered"
METHODS = "Plain", "LaplaceGNN", "Temperature, validation", "LaplaceGNN, validation"


def run(folder: Path, cache: Path, row: str, network: str, seed: int, stop: str) -> dict[str, Any]:
    if row in generated.ROWS:
        data = generated.make(row, seed)
        (split,) = data.standard_splits
    else:
        data = rows.load(folder, rows.ROWS[row])
        split = rows.split_of(rows.ROWS[row], data, seed)
    graph = networks.undirected_with_loops(datasets.for_dgl(data, dense=False).graph)
    feat, labels = compress(from_scipy(data.feat).float()), data.labels
    torch.manual_seed(seed)
    gnn = trained(network, graph, feat, labels, split, cache / f"{row}-{network}-{seed}.pt")[stop]

    logits, start = gnn(graph, feat).detach(), time.process_time()
    model = LaplaceGNN(gnn).fit(graph, feat, labels, split.train)
    result: dict[str, Any] = {"seconds": round(time.process_time() - start, 1)}
    scale = best_scale(lambda s: float(F.cross_entropy(logits[split.val] * s, labels[split.val])))
    validated = LaplaceGNN(gnn).fit(graph, feat, labels, split.train, split.val)
    probs = (
        logits.softmax(1),
        model.predict(graph, feat),
        (logits * scale).softmax(1),
        validated.predict(graph, feat),
    )
    for method, p in zip(METHODS, probs, strict=True):
        result[method] = {
            "accuracy": round(networks.accuracy(p, labels, split.test), 2),
            "ece": round(100 * calibration_error(p[split.test], labels[split.test]), 2),
            "val_ece": round(100 * calibration_error(p[split.val], labels[split.val]), 2),
        }
    return result


def report(
    records: Records, names: Sequence[str], stop: str, kinds: Sequence[str] = tuple(NETWORKS)
) -> None:
    """The errors are over seeds, each of which is a mean over the graphs and networks shown."""
    runs = records.select(stop=stop)

    def by_seed(graphs: Sequence[str], among: Sequence[str], *keys: str) -> list[float]:
        found: dict[int, list[float]] = {}
        for record in runs:
            if record["row"] in graphs and record["network"] in among:
                value: Any = record
                for key in keys:
                    value = value[key]
                found.setdefault(record["seed"], []).append(value)
        return [mean(values) for values in found.values()]

    def line(*group: Sequence[str]) -> list[str]:
        columns = [*((method, "ece") for method in METHODS), ("LaplaceGNN", "accuracy")]
        return [mean_and_error(by_seed(*group, *keys)) for keys in columns]

    groups = {name: ([name], kinds) for name in names}
    groups |= {kind: (names, [kind]) for kind in kinds if len(kinds) > 1} | {"Mean": (names, kinds)}
    lines = [[name, *line(*group)] for name, group in groups.items()]
    print_table([f"Calibration error, {stop} epoch", *METHODS, "Accuracy"], lines)
    changes = {
        f"{kind} on {name}": mean(by_seed([name], [kind], "LaplaceGNN", "ece")) - mean(plain)
        for name in names
        for kind in kinds
        if (plain := by_seed([name], [kind], "Plain", "ece"))
    }
    if changes:
        worst = max(changes, key=changes.__getitem__)
        print(f"`LaplaceGNN`'s worst change to a network is {changes[worst]:+.1f}, for {worst}.")
    print(f"CPU seconds a fit: {mean_and_error(by_seed(names, kinds, 'seconds'))}")


def main() -> None:
    parser = script.start(__doc__)
    parser.add_argument(
        "--rows", nargs="+", default=list(ROWS), choices=[*rows.ROWS, *generated.ROWS]
    )
    parser.add_argument("--networks", nargs="+", default=list(NETWORKS), choices=NETWORKS)
    parser.add_argument("--stop", choices=STOPS, default="last", help="the epoch that is kept")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cache", type=Path, default=Path(__file__).parent / "cache" / "networks")
    arguments = parser.parse_args()
    records = Records(arguments.results / "laplace_gnn.jsonl")
    for seed in range(arguments.seeds):
        for row in arguments.rows:
            for network in arguments.networks:
                case = {"row": row, "network": network, "seed": seed, "stop": arguments.stop}
                records.ensure(partial(run, arguments.data, arguments.cache, **case), **case)
    report(records, arguments.rows, arguments.stop, arguments.networks)


if __name__ == "__main__":
    main()
