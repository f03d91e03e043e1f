"""Draw the manual's pictures of benchmarks, one of which is the LAG paper's Figure 2.

python -m benchmarks.pictures DATA_DIR

Only missing pictures are drawn, so delete one along with the log that it shows.
"""

import math
import statistics
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import torch
from scipy.stats import spearmanr

from benchmarks import datasets, depth_accuracy, networks, scale, script
from benchmarks import paper_settings as paper
from benchmarks.records import Records, print_table
from dgl_bayes_gsl import DepthGNN, plots
from dgl_bayes_gsl.ops.sparse import compress

IMAGES = Path(__file__).parents[1] / "docs" / "images"
FRESH_SEEDS = 2


def follow_evidence(folder: Path) -> dict[str, Any]:
    """Fit on split 0, then train plain GCNs afresh on each graph that the fit went through."""
    data = datasets.load(folder / "texas.npz")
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
        gcn = networks.TwoLayers(graph, (data.feat.shape[1], 64, data.n_classes))
        logits = networks.train(gcn, graph, compress(data.feat), data.labels, split)
        return networks.accuracy(logits, data.labels, split.test)

    columns = {key: [r[key] for r, _ in checkpoints] for key in ("epoch", "evidence", "val_loss")}
    fresh = [
        statistics.mean(fresh_accuracy(graph, seed) for seed in range(FRESH_SEEDS))
        for _, graph in checkpoints
    ]
    return columns | {"fresh_accuracy": fresh}


def draw_texas(records: Records, folder: Path) -> plt.Figure:
    (found,) = records.select(graph="texas")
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
    return figure


def draw_depth(records: Records, folder: Path) -> plt.Figure:
    """One fit on Cora, and the logged accuracy at each truncation."""
    data = datasets.load(folder / "cora.npz")
    inputs, split = (data.graph, data.feat), data.standard_splits[0]
    torch.manual_seed(0)
    model = DepthGNN(data.feat.shape[1], data.n_classes)
    history = model.fit(*inputs, data.labels, split.train, split.val, progress=False)
    tested = model.predict(*inputs)[split.test], data.labels[split.test]

    figure, axes = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
    plots.plot_hop_history(history, axes[0, 0])
    depths = depth_accuracy.TRUNCATIONS
    accuracies = {
        name: {t: depth_accuracy.figures(records, "cora", f"{model} {t}") for t in depths}
        for name, model in [("DepthGNN", "default"), ("GCN", "GCN")]
    }
    plots.plot_truncation(accuracies, axes[0, 1])
    plots.plot_reliability(*tested, ax=axes[1, 0])
    for name, values in model.uncertainty(*inputs)._asdict().items():
        plots.plot_pavpu(*tested, values[split.test], axes[1, 1], name.replace("_", " "))
    return figure


def draw_scale(records: Records, folder: Path) -> plt.Figure:
    runs = {(run["graph"], run["method"]): run for run in records.select()}
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")
    panels = {"seconds": "CPU seconds", "peak": "Peak memory, GiB", "accuracy": "Accuracy, %"}
    for ax, (key, label) in zip(axes, panels.items(), strict=True):
        for method in scale.METHODS:
            points = {int(n): runs[n, method][key] for n in scale.SIZES if (n, method) in runs}
            ax.plot(list(points), list(points.values()), "o-", label=method)
        ax.set(xlabel="Nodes", ylabel=label, xscale="log")
    axes[0].set_yscale("log")
    axes[2].legend()
    return figure


# Each picture's log, and how it is drawn.
PICTURES = {
    "lag-texas": ("pictures", draw_texas),
    "depth": ("depth_accuracy", draw_depth),
    "scale": ("scale", draw_scale),
}


def report(records: Records) -> None:
    (found,) = records.select(graph="texas")
    others = {"val_loss": "The validation loss", "fresh_accuracy": "Fresh GCNs' accuracy"}
    rows = [
        [name, f"{spearmanr(found['evidence'], found[key]).statistic:.2f}"]
        for key, name in others.items()
    ]
    print_table(["Over the checkpoints", "Rank correlation with the evidence"], rows)


def main() -> None:
    arguments = script.start(__doc__).parse_args()
    folder, records = arguments.data, Records(arguments.results / "pictures.jsonl")
    records.ensure(lambda: follow_evidence(folder), graph="texas")
    for name, (log, draw) in PICTURES.items():
        image, shown = IMAGES / f"{name}.png", Records(arguments.results / f"{log}.jsonl")
        if not image.exists():
            draw(shown, folder).savefig(image, dpi=100)
    report(records)


if __name__ == "__main__":
    main()
