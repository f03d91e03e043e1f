"""What LAG gains from an edge column that tells false edges, and loses to columns of noise.

Usage: python -m benchmarks.edge_columns DATA_FOLDER
"""

from functools import partial
from typing import Any

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from benchmarks import script
from benchmarks.datasets import Dataset, read
from benchmarks.planted import planted_edges
from benchmarks.records import Records, mean_and_error, print_table
from dgl_bayes_gsl import LAG

# The slopes' priors were chosen on earlier seeds.
SEEDS = range(5, 10)
N_NODES, N_LABELS, FALSE_SHARE, GAP, N_NOISE = 1000, 100, 0.5, 3.0, 5
# Whether each model reads the columns, and the settings of its fit.
MODELS: dict[str, tuple[bool, dict[str, int]]] = {
    "LAG": (True, {}),
    "untrained scorer": (True, {"cut_off": 0}),
    "LAG without columns": (False, {}),
}
ON_CORA = "LAG", "LAG without columns"


def fitted(model: str, data: Any, train: Tensor, columns: Tensor) -> tuple[LAG, Tensor | None]:
    """Fit one of ``MODELS``, and return it with the ``edge_feat`` that it takes."""
    reads_columns, settings = MODELS[model]
    edge_feat = columns if reads_columns else None
    lag = LAG(data.feat.shape[1], data.n_classes, edge_feats=columns.shape[1] * reads_columns)
    inputs = data.graph, data.feat, data.labels, train
    lag.fit(*inputs, edge_feat=edge_feat, calibrate=False, progress=False, **settings)
    return lag, edge_feat


def accuracy(lag: LAG, data: Any, edge_feat: Tensor | None, test: Tensor) -> float:
    guesses = lag.predict(data.graph, data.feat, edge_feat=edge_feat).argmax(dim=1)
    return round(100 * (guesses == data.labels)[test].float().mean().item(), 2)


def on_planted(model: str, seed: int) -> dict[str, float]:
    """Each edge is listed once, and the features have twice the usual noise variance."""
    data = planted_edges(N_NODES, FALSE_SHARE, seed)
    torch.manual_seed(N_NODES + seed)  # The graph's own seed would repeat its draws.
    once = data.graph[0] < data.graph[1]
    is_false, order = data.is_false[once], torch.randperm(N_NODES)
    data = data._replace(graph=data.graph[:, once], feat=data.feat + torch.randn_like(data.feat))
    columns = torch.randn(len(is_false), 3)
    columns[:, 0] += GAP * is_false
    lag, edge_feat = fitted(model, data, order[:N_LABELS], columns)
    found = lag.suspicious_edges(data.graph, data.feat, edge_feat=edge_feat)
    auc = round(roc_auc_score(is_false[found.ids], -found.trust), 4)
    return {"auc": auc, "accuracy": accuracy(lag, data, edge_feat, order[N_LABELS:])}


def with_noise(data: Dataset, model: str, seed: int) -> dict[str, float]:
    torch.manual_seed(seed)
    split, columns = data.standard_splits[0], torch.randn(data.graph.shape[1], N_NOISE)
    lag, edge_feat = fitted(model, data, split.train, columns)
    return {"accuracy": accuracy(lag, data, edge_feat, split.test)}


def report(records: Records) -> None:
    def cell(graph: str, model: str, figure: str, digits: int = 1) -> str:
        runs = records.select(graph=graph, model=model)
        return mean_and_error([run[figure] for run in runs], digits)

    cells = ("planted", "auc", 3), ("planted", "accuracy", 1), ("cora", "accuracy", 1)
    rows = [[model, *(cell(g, model, *rest) for g, *rest in cells)] for model in MODELS]
    header = "Planted: ROC AUC for false edges", "Planted: accuracy", "Cora, five noise columns"
    print_table(["", *header], rows)


def main() -> None:
    arguments = script.start(__doc__).parse_args()
    records = Records(arguments.results / "edge_columns.jsonl")
    cora = read(arguments.data / "cora.npz")
    for seed in SEEDS:
        for model in MODELS:
            records.ensure(
                partial(on_planted, model, seed), graph="planted", model=model, seed=seed
            )
        for model in ON_CORA:
            run = partial(with_noise, cora, model, seed)
            records.ensure(run, graph="cora", model=model, seed=seed)
    report(records)


if __name__ == "__main__":
    main()
