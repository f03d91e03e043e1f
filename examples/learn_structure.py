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
edges, feat, labels, train_mask, test_mask = load(arguments.data)
graph = make_graph(arguments.library, edges, len(labels))
print(f"{len(labels):,} nodes, {edges.shape[1]:,} edges, {train_mask.sum():,} labels")


class TrustEveryEdge(torch.nn.Module):
    def forward(self, pairs):
        return torch.zeros(len(pairs.src))


def fit_and_report(title: str, parts: dict, **options: object) -> dict:
    torch.manual_seed(arguments.seed)
    model = LAG(feat.shape[1], int(labels.max()) + 1, edges=arguments.edges, **parts)
    history = model.fit(graph, feat, labels, train_mask, epochs=arguments.epochs, **options)
    kept = next(record for record in history if record["kept"])

    correct = model.predict(graph, feat).argmax(dim=1) == labels
    src, dst, weight = weighted_edges(arguments.library, model.learned_graph(graph, feat))
    print(
        f"{title}: test accuracy {correct[test_mask].float().mean():.1%}, "
        f"log evidence {kept['evidence']:,.0f}, "
        f"{weight[labels[src] == labels[dst]].sum() / weight.sum():.0%} of its weight in a class"
    )
    return kept


# The same network and training, first with nothing to add and no update of the graph.
as_given = {"candidates": 0, "scorer": TrustEveryEdge() if arguments.edges == "scored" else None}
fit_and_report("Given graph", as_given, cut_off=0, progress=False)
kept = fit_and_report("Learned graph", {})
print(f"Edges added: {kept['edges_added'] // 2:,}, removed: {kept['edges_removed'] // 2:,}")
