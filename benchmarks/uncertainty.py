"""Calibration and detection of an unseen class: a trained GCN, with and without Laplace.

python -m benchmarks.uncertainty DATA_DIR
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from laplace import Laplace
from scipy.optimize import minimize_scalar
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from benchmarks import datasets, networks, script
from benchmarks.records import Records, mean_and_error, print_table
from dgl_bayes_gsl import GraphGGN, NodeModel, node_predictive
from dgl_bayes_gsl.metrics import calibration_error
from dgl_bayes_gsl.ops.sparse import compress

GRAPHS = ("cora", "citeseer")
FIGURES = {"accuracy": 1, "calibration error": 1, "log-likelihood": 3, "ROC AUC": 1}
WIDTH, ENSEMBLE = 16, 5


def run(data: datasets.Dataset, seed: int) -> dict[str, Any]:
    """The public split, with the last class taken out of the training and validation labels."""
    torch.manual_seed(seed)
    graph, feat = networks.undirected_with_loops(data.graph), compress(data.feat)
    labels, public = data.labels, data.standard_splits[0]
    is_seen = labels < data.n_classes - 1
    split = datasets.Split(*(mask & is_seen for mask in public))
    sizes = feat.shape[1], WIDTH, data.n_classes - 1
    members = [networks.TwoLayers(graph, sizes) for _ in range(ENSEMBLE)]
    logits = [networks.train(member, graph, feat, labels, split) for member in members]

    def val_loss(probs: Tensor) -> float:
        return float(F.nll_loss(probs[split.val].log(), labels[split.val]))

    def tuned(predict: Any, low: float, high: float) -> Tensor:
        """``predict(x)`` at the x in ``exp([low, high])`` with the least validation loss."""
        best = minimize_scalar(
            lambda x: val_loss(predict(torch.e**x)), bounds=(low, high), options={"xatol": 0.05}
        )
        return predict(torch.e**best.x)

    probs = {
        "Plain GCN": logits[0].softmax(1),
        "Temperature scaling": tuned(lambda t: (logits[0] / t).softmax(1), -3, 3),
        "Ensemble of five": torch.stack(logits).softmax(2).mean(0),
    }
    ids = split.train.nonzero()[:, 0]
    la = Laplace(
        NodeModel(members[0], graph, feat), "classification", "all", "diag", backend=GraphGGN
    )
    la.fit(DataLoader(TensorDataset(ids, labels[ids]), batch_size=512))
    la.optimize_prior_precision()
    probs["Laplace, prior by evidence"] = node_predictive(la, graph.nodes())

    def with_prior(precision: float) -> Tensor:
        la.prior_precision = float(precision)
        return node_predictive(la, graph.nodes())

    probs["Laplace, prior by validation"] = tuned(with_prior, -3, 9)

    def figures(p: Tensor) -> dict[str, float]:
        seen, truth = p[split.test], labels[split.test]
        entropy = torch.special.entr(p[public.test]).sum(1)
        values = (
            networks.accuracy(p, labels, split.test),
            100 * calibration_error(seen, truth),
            -float(F.nll_loss(seen.log(), truth)),
            100 * roc_auc_score(~is_seen[public.test], entropy),
        )
        return {name: round(value, 4) for name, value in zip(FIGURES, values, strict=True)}

    return {"methods": {method: figures(p) for method, p in probs.items()}}


def report(records: Records) -> None:
    for name in GRAPHS:
        runs = [row["methods"] for row in records.select(graph=name)]
        if not runs:
            continue
        rows = [
            [method, *(mean_and_error([r[method][f] for r in runs], n) for f, n in FIGURES.items())]
            for method in runs[0]
        ]
        print_table([name, *FIGURES], rows)


def main() -> None:
    parser = script.start(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    records = Records(arguments.results / "uncertainty.jsonl")
    for name in GRAPHS:
        data = datasets.load(arguments.data / f"{name}.npz")
        for seed in range(arguments.seeds):
            records.ensure(partial(run, data, seed), graph=name, seed=seed)
    report(records)


if __name__ == "__main__":
    main()
