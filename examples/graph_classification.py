"""Tell rings from stars with a Laplace posterior over a DGL network and over a PyG one."""

import dgl
import torch
import torch.nn.functional as F
from dgl.nn import GraphConv
from laplace import Laplace
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv, global_mean_pool

from dgl_bayes_gsl import GraphGGN, GraphModel, node_predictive


class InDGL(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = GraphConv(1, 8), nn.Linear(8, 2)

    def forward(self, graph):
        graph.ndata["h"] = self.conv(graph, graph.ndata["x"]).tanh()
        return self.head(dgl.mean_nodes(graph, "h"))


class InPyG(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = GCNConv(1, 8), nn.Linear(8, 2)

    def forward(self, x, edge_index, batch):
        return self.head(global_mean_pool(self.conv(x, edge_index).tanh(), batch))


torch.manual_seed(0)
labels, dgl_graphs, pyg_graphs = torch.arange(40) % 2, [], []
for is_star in labels:
    nodes = torch.arange(int(torch.randint(6, 12, ())))
    ends = torch.stack([nodes, nodes * 0 if is_star else nodes.roll(1)])
    edges, feat = torch.cat([ends, ends.flip(0)], dim=1), torch.ones(len(nodes), 1)
    pyg_graphs.append(Data(feat, edges))
    dgl_graphs.append(dgl.graph(tuple(edges)))
    dgl_graphs[-1].ndata["x"] = feat
train, test = torch.arange(40).chunk(2)

for gnn, graphs in (InDGL(), dgl_graphs), (InPyG(), pyg_graphs):
    model = GraphModel(gnn, graphs)  # Graph ids in, logits out.
    optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(60):
        optimiser.zero_grad()
        F.cross_entropy(model(train), labels[train]).backward()
        optimiser.step()

    la = Laplace(model, "classification", "all", "full", backend=GraphGGN)
    la.fit(DataLoader(TensorDataset(train, labels[train]), batch_size=20))
    probs = node_predictive(la, test)
    print(f"{type(gnn).__name__}: accuracy {(probs.argmax(1) == labels[test]).float().mean():.0%}")
