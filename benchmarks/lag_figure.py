"""The LAG paper's Figure 2: does the evidence follow generalisation on Texas?

python -m benchmarks.lag_figure DATA_DIR
"""

import argparse
import math
import statistics
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import torch
from scipy.stats import spearmanr

from benchmarks import baselines, datasets
from benchmarks import paper_settings as paper
from benchmarks.lag_baselines import GCN
from benchmarks.records import RESULTS, Records
from dgl_bayes_gsl.ops.sparse import compress

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "lag-texas.png"
FRESH_SEEDS = 2


def run(data: datasets.Dataset) -> dict[str, Any]:
    """Fit on split 0, then train plain GCNs afresh on each graph that the fit went through."""
    split, checkpoints = datasets.random_split(len(data.feat), 0), []
    torch.manual_seed(0)
    model = paper.make_model("given", "texas", data.feat.shape[1], data.n_classes)

    def keep(record: dict[str, float]) -> None:
        if not math.isnan(record["evidence"]):
            checkpoints.append((record, model.learned_graph(data.graph, data.feat)))

    options = paper.fit_options("given", "texas")
    model.fit(data.graph, data.feat, data.labels, split.train, split.val, callback=keep, **options)

    def fresh_accuracy(graph: Any, seed: int) -> float:
        torch.manual_seed(seed)
        gcn = GCN(data.feat.shape[1], 64, data.n_classes)
        logits = baselines.train(gcn, graph, compress(data.feat), data.labels, split)
        return baselines.accuracy(logits, data.labels, split.test)

    columns = {key: [r[key] for r, _ in checkpoints] for key in ("epoch", "evidence", "val_loss")}
    fresh = [
        statistics.mean(fresh_accuracy(graph, seed) for seed in range(FRESH_SEEDS))
        for _, graph in checkpoints
    ]
    return columns | {"fresh_accuracy": fresh}


def draw(found: dict[str, Any]) -> None:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    left.plot(found["epoch"], [-value for value in found["evidence"]], "o-", color="C0", ms=3)
    left.set(xlabel="Epoch", yscale="log", title="Evidence and validation loss")
    left.set_ylabel("Negative log evidence", color="C0")
    twin = left.twinx()
    twin.plot(found["epoch"], found["val_loss"], "o-", color="C1", ms=3)
    twin.set_ylabel("Validation loss", color="C1")
    points = right.scatter(found["evidence"], found["fresh_accuracy"], c=found["epoch"])
    right.annotate(
        "given graph",
        (found["evidence"][0], found["fresh_accuracy"][0]),
        xytext=(8, 0),
        textcoords="offset points",
    )
    right.set(xlabel="Log evidence", ylabel="Test accuracy (%)", title="Fresh GCNs on each graph")
    figure.colorbar(points, label="Epoch")
    PICTURE.parent.mkdir(exist_ok=True)
    figure.savefig(PICTURE, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds texas.npz")
    data = datasets.load(parser.parse_args().data / "texas.npz")
    torch.set_flush_denormal(True)
    records = Records(RESULTS / "lag_figure.jsonl")
    records.ensure(lambda: run(data), graph="texas")
    (found,) = records.select(graph="texas")
    draw(found)
    for other in ("val_loss", "fresh_accuracy"):
        correlation = spearmanr(found["evidence"], found[other]).statistic
        print(f"Rank correlation of the evidence with {other}: {correlation:.2f}")


if __name__ == "__main__":
    main()
