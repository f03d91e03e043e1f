"""Predict hidden edges with a Laplace posterior over a DGL network and over a PyG one."""

import dgl
import torch
import torch.nn.functional as F
from dgl.nn import SAGEConv
from laplace import Laplace
from sklearn.metrics import roc_auc_score
from torch.utils.data import DataLoader, TensorDataset
from torch_geometric.nn import GraphSAGE

from dgl_bayes_gsl import GraphGGN, LinkModel, node_predictive


def dot(first, second):
    return (first * second).sum(dim=1)


torch.manual_seed(0)
groups = torch.arange(120) % 4
feat = F.one_hot(groups) + 0.4 * torch.randn(120, 4)
pairs = torch.randint(120, (3000, 2))
is_edge = (groups[pairs[:, 0]] == groups[pairs[:, 1]]).float()[:, None]
# The network sends messages along some edges, learns from others, and is tested on the rest.
given, train, test = torch.arange(3000).split([2400, 300, 300])
graph = dgl.graph(tuple(pairs[given][is_edge[given, 0] == 1].T), num_nodes=120)

for name, gnn in ("DGL", SAGEConv(4, 8, "mean")), ("PyG", GraphSAGE(4, 8, num_layers=1)):
    model = LinkModel(gnn, graph, feat, dot)  # Pairs of nodes in, one logit each out.
    optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(60):
        optimiser.zero_grad()
        F.binary_cross_entropy_with_logits(model(pairs[train]), is_edge[train]).backward()
        optimiser.step()

    la = Laplace(model, "bernoulli", "all", "full", backend=GraphGGN)
    la.fit(DataLoader(TensorDataset(pairs[train], is_edge[train]), batch_size=300))
    probs = node_predictive(la, pairs[test])
    print(f"{name}: ROC AUC {roc_auc_score(is_edge[test], probs):.0%}")
