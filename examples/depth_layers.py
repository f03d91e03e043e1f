"""Infer how many of your own SAGEConv layers need the graph, in a plain torch loop."""

import dgl
import torch
import torch.nn.functional as F
from dgl.nn import GraphConv, SAGEConv

from dgl_bayes_gsl.depth import AdaptiveDepth

torch.manual_seed(0)
dgl.seed(0)

graph = dgl.to_bidirected(dgl.rand_graph(600, 1200)).remove_self_loop().add_self_loop()
feat = torch.randn(600, 4)
hop = GraphConv(1, 1, weight=False, bias=False)
labels = (hop(graph, hop(graph, feat[:, :1]))[:, 0] > 0).long()
train_mask = torch.rand(600) < 0.6


class Network(torch.nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.encoder, self.head = torch.nn.Linear(4, width), torch.nn.Linear(width, 2)
        self.hops = AdaptiveDepth([SAGEConv(width, width, "mean") for _ in range(4)])

    def forward(self, graph, feat):
        return self.head(self.hops(graph, self.encoder(feat)))


network = Network()
probabilities = network.hops.infer_depth(graph, feat, labels, train_mask)
optimiser = torch.optim.Adam(network.parameters(), 0.01)
for _ in range(60):
    optimiser.zero_grad()
    F.cross_entropy(network(graph, feat)[train_mask], labels[train_mask]).backward()
    optimiser.step()

right = network.eval()(graph, feat).argmax(dim=1) == labels
print(f"accuracy: {right[~train_mask].float().mean():.2f}")
print("hop probabilities:", " ".join(f"{pi:.2f}" for pi in probabilities))
print(f"hops that are on: {int((probabilities > 0.5).sum())}")
