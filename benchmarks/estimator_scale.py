"""NodeClassifier's time and peak memory on planted graphs with 3 % of their labels.

python -m benchmarks.estimator_scale

Every size has the members that join by default at the largest.
"""

import time
from functools import partial
from typing import Any

import torch

from benchmarks import script
from benchmarks.planted import planted_edges
from benchmarks.records import Records, print_table
from benchmarks.scale import in_new_process, peak_gib
from dgl_bayes_gsl import NodeClassifier

SIZES, LABELLED_SHARE, WARM_UP_NODES = (20_000, 200_000), 0.03, 1000
MEMBERS = "lag", "process", "trees", "boosting", "process_no_graph", "trees_no_graph"


def fit(n_nodes: int) -> dict[str, Any]:
    graph, feat, labels, *_ = planted_edges(n_nodes)
    train = torch.arange(n_nodes) < LABELLED_SHARE * n_nodes
    start = time.process_time()
    model = NodeClassifier(MEMBERS, random_state=0, progress=False).fit(graph, feat, labels, train)
    accuracy = 100 * model.score(graph, feat, labels, ~train)
    seconds, members = time.process_time() - start, list(model.report().members)
    return {"seconds": seconds, "peak": peak_gib(), "accuracy": accuracy, "members": members}


def measure(n_nodes: int) -> dict[str, Any]:
    script.flush_denormals()
    fit(WARM_UP_NODES)  # Loads the compiled loops.
    idle = peak_gib()
    return fit(n_nodes) | {"idle": idle}


def report(records: Records) -> None:
    runs, rows = records.select(), []
    for run in runs:
        cells = f"{run['seconds']:.0f}", f"{run['seconds'] / runs[0]['seconds']:.1f}"
        added = [part["peak"] - part["idle"] for part in (run, runs[0])]
        cells += f"{run['peak']:.2f}", f"{added[0] / added[1]:.1f}"
        cells += f"{run['accuracy']:.1f}", ", ".join(run["members"])
        rows.append([f"{run['nodes']:,}", *cells])
    header = "CPU seconds", "Ratio to the first", "Peak GiB", "Ratio, less an idle process"
    print_table(["Nodes", *header, "Accuracy, %", "Members with a weight"], rows)


def main() -> None:
    parser = script.start(__doc__, reads_data=False)
    parser.add_argument("--nodes", type=int, nargs="*", default=SIZES)
    arguments = parser.parse_args()
    records = Records(arguments.results / "estimator_scale.jsonl")
    for n_nodes in arguments.nodes:
        records.ensure(partial(in_new_process, measure, n_nodes), nodes=n_nodes)
    report(records)


if __name__ == "__main__":
    main()
