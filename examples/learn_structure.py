"""Watch LAG repair a graph. With no arguments: scikit-learn's digits on a corrupted kNN graph."""

import argparse

import torch
from graph_data import DATA_HELP, load
from graph_libraries import LIBRARIES, installed, make_graph, weighted_edges

from dgl_bayes_gsl import LAG

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help=DATA_HELP)
parser.add_argument("--edges", choices=["scored", "binary"], default="scored")
parser.add_argument("--epochs", type=int)
parser.add_argument("--library", choices=LIBRARIES, default=installed()[0], help="the graph's kind")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

torch.manual_seed(arguments.seed)
edges, feat, labels, train_mask, test_mask, task = load(arguments.data)
graph = make_graph(arguments.library, edges, len(labels))
print(f"{len(labels):,} nodes, {edges.shape[1]:,} edges, {train_mask.sum():,} labels")


class TrustEveryEdge(torch.nn.Module):
    def forward(self, pairs):
        return torch.zeros(len(pairs.src))


def make_model(parts: dict) -> LAG:
    in_feats = 0 if feat is None else feat.shape[1]
    if task == "regression":
        return LAG(in_feats, 1, likelihood="regression", edges=arguments.edges, **parts)
    n_classes = labels.shape[1] if task == "multi-label" else int(labels.max()) + 1
    return LAG(in_feats, n_classes, edges=arguments.edges, **parts)


def score(predicted: torch.Tensor, truth: torch.Tensor) -> str:
    if not len(truth):
        return "nodes have no labels"
    if task == "regression":
        error = (predicted.flatten() - truth).square().mean()
        return f"R² {1 - error / truth.var(correction=0):.2f}"
    if task == "multi-label":
        chosen = predicted > 0.5
        return f"micro-F1 {2 * truth[chosen].sum() / (chosen.sum() + truth.sum()):.2f}"
    return f"accuracy {(predicted.argmax(dim=1) == truth).float().mean():.1%}"


def fit_and_report(title: str, parts: dict, **options: object) -> dict:
    torch.manual_seed(arguments.seed)
    model = make_model(parts)
    history = model.fit(graph, feat, labels, train_mask, epochs=arguments.epochs, **options)
    kept = next(record for record in history if record["kept"])

    tested = score(model.predict(graph, feat)[test_mask], labels[test_mask])
    report = f"{title}: test {tested}, log evidence {kept['evidence']:,.0f}"
    if task == "classification":
        src, dst, weight = weighted_edges(arguments.library, model.learned_graph(graph, feat))
        weight = weight * ((labels[src] >= 0) & (labels[dst] >= 0))
        if weight.any():
            within = weight[labels[src] == labels[dst]].sum() / weight.sum()
            report += f", {within:.0%} of its weight in a class"
    print(report)
    return kept


# The same network and training, first with nothing to add and no update of the graph.
as_given = {"candidates": 0, "scorer": TrustEveryEdge() if arguments.edges == "scored" else None}
fit_and_report("Given graph", as_given, cut_off=0, progress=False)
kept = fit_and_report("Learned graph", {})
print(f"Edges added: {kept['edges_added'] // 2:,}, removed: {kept['edges_removed'] // 2:,}")
