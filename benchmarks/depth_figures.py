"""Draw docs/images/depth.png from one fit on Cora and the log of depth_accuracy.

Usage: python -m benchmarks.depth_figures DATA_FOLDER
"""

import argparse
from pathlib import Path

import torch
from matplotlib import pyplot

from benchmarks.datasets import load
from benchmarks.depth_accuracy import TRUNCATIONS, figures
from dgl_bayes_gsl import DepthGNN, plots

IMAGE = Path(__file__).parents[1] / "docs" / "images" / "depth.png"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of npz graphs")
    data = load(parser.parse_args().data / "cora.npz")
    inputs, split = (data.graph, data.feat), data.standard_splits[0]
    torch.manual_seed(0)
    model = DepthGNN(data.feat.shape[1], data.n_classes)
    history = model.fit(*inputs, data.labels, split.train, split.val, progress=False)
    tested = model.predict(*inputs)[split.test], data.labels[split.test]

    figure, axes = pyplot.subplots(2, 2, figsize=(10, 7), layout="constrained")
    plots.plot_hop_history(history, axes[0, 0])
    accuracies = {
        name: {depth: figures("cora", f"{model} {depth}") for depth in TRUNCATIONS}
        for name, model in [("DepthGNN", "default"), ("GCN", "GCN")]
    }
    plots.plot_truncation(accuracies, axes[0, 1])
    plots.plot_reliability(*tested, ax=axes[1, 0])
    for name, values in model.uncertainty(*inputs)._asdict().items():
        plots.plot_pavpu(*tested, values[split.test], axes[1, 1], name.replace("_", " "))
    IMAGE.parent.mkdir(exist_ok=True)
    figure.savefig(IMAGE, dpi=90)
