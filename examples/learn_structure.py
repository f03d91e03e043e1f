"""Watch LAG repair a graph. With no arguments: scikit-learn's digits on a corrupted kNN graph."""

import argparse

import dgl
import torch
from graph_data import DATA_HELP, load

from dgl_bayes_gsl import LAG

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help=DATA_HELP)
parser.add_argument("--epochs", type=int, default=200)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

torch.manual_seed(arguments.seed)
graph = load(arguments.data)
feat, labels = graph.ndata["feat"], graph.ndata["label"]
train_mask, test_mask = graph.ndata["train_mask"], graph.ndata["test_mask"]
print(f"{graph.num_nodes():,} nodes, {graph.num_edges():,} edges, {train_mask.sum():,} labels")


def fit_and_report(title: str, **options: object) -> dgl.DGLGraph:
    torch.manual_seed(arguments.seed)
    model = LAG(feat.shape[1], int(labels.max()) + 1, edges="binary")
    history = model.fit(graph, feat, labels, train_mask, epochs=arguments.epochs, **options)

    correct = model.predict(graph, feat).argmax(dim=1) == labels
    evidence = torch.tensor([record["evidence"] for record in history]).nan_to_num(-torch.inf).max()
    learned = model.learned_graph(graph, feat).remove_self_loop()
    src, dst = learned.edges()
    print(
        f"{title}: test accuracy {correct[test_mask].float().mean():.1%}, "
        f"log evidence {evidence:,.0f}, {learned.num_edges() // 2:,} undirected edges, "
        f"{(labels[src] == labels[dst]).float().mean():.0%} within a class"
    )
    return learned


# With no graph update, LAG is a plain GCN: the same network and training, on the given graph.
before = fit_and_report("Given graph", cut_off=0, progress=False)
after = fit_and_report("Learned graph")
kept = int(before.has_edges_between(*after.edges()).sum())
print(
    f"Edges added: {(after.num_edges() - kept) // 2:,}, "
    f"removed: {(before.num_edges() - kept) // 2:,}"
)
