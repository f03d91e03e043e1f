"""DepthGNN around SAGEConv layers, beside the same layers at the depth that validation chooses.

Usage: python -m benchmarks.depth_layers DATA_FOLDER
"""

from functools import partial

import torch
import torch.nn.functional as F

from benchmarks import networks, script
from benchmarks.datasets import Dataset, load
from benchmarks.records import Records, mean_and_error, print_table
from dgl_bayes_gsl import DepthGNN

SEEDS = {"cora": 2, "citeseer": 2, "pubmed": 1}
DEPTH, HIDDEN, EPOCHS = 4, 32, 150


def inferred(data: Dataset, seed: int) -> dict[str, float]:
    """Without validation labels."""
    torch.manual_seed(seed)
    split, inputs = data.standard_splits[0], (data.graph, data.feat)
    options = {"hop": networks.sage_layer, "hidden": HIDDEN}
    model = DepthGNN(data.feat.shape[1], data.n_classes, DEPTH, **options)
    model.fit(*inputs, data.labels, split.train, epochs=EPOCHS, calibrate=False, progress=False)
    accuracy = networks.accuracy(model.predict(*inputs), data.labels, split.test)
    return {"accuracy": round(accuracy, 2), "depth": model.scope(*inputs)}


def searched(data: Dataset, seed: int) -> dict[str, float]:
    """Validation labels choose the depth and the epoch."""
    torch.manual_seed(seed)
    split, graph = data.standard_splits[0], networks.undirected_with_loops(data.graph)
    feat, logits = F.normalize(data.feat), {}
    for depth in range(1, DEPTH + 1):
        model = networks.ResidualLayers(feat, data.n_classes, networks.sage_layer, depth, HIDDEN)
        logits[depth] = networks.train(model, graph, feat, data.labels, split, EPOCHS)
    best = max(logits, key=lambda depth: networks.accuracy(logits[depth], data.labels, split.val))
    accuracy = networks.accuracy(logits[best], data.labels, split.test)
    return {"accuracy": round(accuracy, 2), "depth": best}


MODELS = {"inferred": inferred, "searched": searched}


def report(records: Records) -> None:
    def row(model: str, figure: str) -> list[str]:
        runs = ([run[figure] for run in records.select(graph=g, model=model)] for g in SEEDS)
        return list(map(mean_and_error, runs))

    rows = [
        ["`DepthGNN`, no validation labels", *row("inferred", "accuracy")],
        ["Its `scope`", *row("inferred", "depth")],
        ["The same layers, searched", *row("searched", "accuracy")],
        ["The depth chosen", *row("searched", "depth")],
    ]
    print_table(["Accuracy with `SAGEConv`", *SEEDS], rows)


def main() -> None:
    arguments = script.start(__doc__).parse_args()
    records = Records(arguments.results / "depth_layers.jsonl")
    for graph, n_seeds in SEEDS.items():
        data = load(arguments.data / f"{graph}.npz")
        for seed in range(n_seeds):
            for name, run in MODELS.items():
                records.ensure(partial(run, data, seed), graph=graph, model=name, seed=seed)
    report(records)


if __name__ == "__main__":
    main()
