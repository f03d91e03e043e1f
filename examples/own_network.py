"""Give an unchanged GraphConv network a learned graph, and then an inferred depth."""

import dgl
import torch
import torch.nn.functional as F
from dgl.nn import GraphConv

from dgl_bayes_gsl import LAG, DepthGNN


class GCN(torch.nn.Module):
    """As in DGL's tutorial. It knows nothing of edge weights."""

    def __init__(self, in_feats, n_classes):
        super().__init__()
        self.first, self.second = GraphConv(in_feats, 16), GraphConv(16, n_classes)

    def forward(self, graph, feat):
        return self.second(graph, self.first(graph, feat).relu())


# Three classes. Half of the edges join nodes of one class, and the others join any two nodes.
torch.manual_seed(0)
labels, (src, dst) = torch.arange(600) % 3, torch.randint(600, (2, 1800))
dst[:900] += labels[src[:900]] - labels[dst[:900]]
graph = dgl.to_bidirected(dgl.graph((src, dst), num_nodes=600)).remove_self_loop().add_self_loop()
feat = 1.5 * torch.eye(3, 8)[labels] + torch.randn(600, 8)
train_mask = torch.arange(600) < 150


def accuracy(scores):
    return (scores.argmax(dim=1) == labels)[~train_mask].float().mean()


gcn = GCN(8, 3)
optimiser = torch.optim.Adam(gcn.parameters(), lr=0.02, weight_decay=5e-4)
for _ in range(150):
    optimiser.zero_grad()
    F.cross_entropy(gcn(graph, feat)[train_mask], labels[train_mask]).backward()
    optimiser.step()
print(f"On the given graph: accuracy {accuracy(gcn(graph, feat)):.2f}")

lag = LAG(in_feats=8, n_classes=3, gnn=GCN(8, 3))
lag.fit(graph, feat, labels, train_mask)
print(f"On the learned graph: accuracy {accuracy(lag.predict(graph, feat)):.2f}")

# The learned graph holds its weights, and the next model reads them.
learned = lag.learned_graph(graph, feat, min_weight=0.05)
depth = DepthGNN(8, 3, truncation=4, hop=lambda width: GraphConv(width, width), hidden=16)
depth.fit(learned, feat, labels, train_mask, epochs=150)
print(f"With an inferred depth: accuracy {accuracy(depth.predict(learned, feat)):.2f}")
print(f"The predictions have scope {depth.scope(learned, feat)}.")
print("Hop probabilities:", *(f"{pi:.2f}" for pi in depth.hop_probabilities()))
