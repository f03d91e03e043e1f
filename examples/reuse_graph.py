"""Learn a graph once, then give it to a stock DGL model and to DepthGNN, and draw it."""

import argparse

import dgl
import torch
import torch.nn.functional as F
from dgl.nn import GraphConv

from dgl_bayes_gsl import LAG, DepthGNN, reweight_for_norm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--plot", help="a file to draw the fit in; this needs the plot extra")
arguments = parser.parse_args()

# Three classes, on a graph in which most edges join random nodes.
torch.manual_seed(0)
labels = torch.arange(240) % 3
feat = F.one_hot(labels, 8) + 0.35 * torch.randn(240, 8)
src, dst = torch.randint(240, (2, 900))
dst[750:] += labels[src[750:]] - labels[dst[750:]]
graph, train = dgl.graph((src, dst), num_nodes=240), torch.arange(240) < 60

lag = LAG(8, 3)
history = lag.fit(graph, feat, labels, train, progress=False)
learned = lag.learned_graph(graph, feat)
worst = lag.suspicious_edges(graph, feat, k=50)
print(f"Of the 50 least trusted edges, {(labels[worst.src] != labels[worst.dst]).sum()} are false.")


def stock_gcn(graph: dgl.DGLGraph) -> torch.Tensor:
    first, second = GraphConv(8, 16), GraphConv(16, 3)
    # GraphConv divides by the number of neighbours. This makes it divide by their weight.
    weight = reweight_for_norm(graph, graph.edata["weight"])
    optimiser = torch.optim.Adam(
        [*first.parameters(), *second.parameters()], 0.02, weight_decay=1e-3
    )
    for _ in range(100):
        logits = second(graph, first(graph, feat, edge_weight=weight).relu(), edge_weight=weight)
        optimiser.zero_grad()
        F.cross_entropy(logits[train], labels[train]).backward()
        optimiser.step()
    return logits


def depth_gnn(graph: dgl.DGLGraph) -> torch.Tensor:
    model = DepthGNN(8, 3, truncation=4)
    model.fit(graph, feat, labels, train, epochs=100, progress=False)  # It reads edata["weight"].
    return model.predict(graph, feat)


given = dgl.to_bidirected(graph).remove_self_loop().add_self_loop()
given.edata["weight"] = torch.ones(given.num_edges())
for model in (stock_gcn, depth_gnn):
    for name, weighted in {"given": given, "learned": learned}.items():
        correct = model(weighted).argmax(dim=1) == labels
        print(
            f"{model.__name__} on the {name} graph: accuracy {correct[~train].float().mean():.1%}"
        )

if arguments.plot:
    from matplotlib import pyplot

    from dgl_bayes_gsl.plots import plot_edge_history, plot_graph_change

    figure, axes = pyplot.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
    plot_graph_change(graph, learned, labels, axes[:2])
    plot_edge_history(history, axes[2])
    figure.savefig(arguments.plot, dpi=100)
