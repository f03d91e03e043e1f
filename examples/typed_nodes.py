"""Classify authors by their papers, with a Laplace posterior over a DGL network and a PyG one."""

import dgl
import torch
import torch.nn.functional as F
from dgl.nn import HeteroGraphConv, SAGEConv
from laplace import Laplace
from torch.utils.data import DataLoader, TensorDataset
from torch_geometric import nn as pyg

from dgl_bayes_gsl import GraphGGN, NodeModel, node_predictive

WRITTEN_BY = "paper", "written_by", "author"


class InPyG(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.HeteroConv({WRITTEN_BY: pyg.SAGEConv((3, 1), 3)})

    def forward(self, x_dict, edge_index_dict):
        return self.conv(x_dict, edge_index_dict)


torch.manual_seed(0)
papers, fields = torch.arange(300), torch.arange(60) % 3
graph = dgl.heterograph({WRITTEN_BY: (papers, papers % 60)})  # Or PyG's HeteroData.
feat = {"paper": F.one_hot(papers % 3) + 0.5 * torch.randn(300, 3), "author": torch.ones(60, 1)}
train, test = torch.arange(60).chunk(2)

in_dgl = HeteroGraphConv({"written_by": SAGEConv((3, 1), 3, "mean")})
for name, gnn in ("DGL", in_dgl), ("PyG", InPyG()):
    model = NodeModel(gnn, graph, feat, ntype="author")  # Authors' ids in, logits out.
    optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(60):
        optimiser.zero_grad()
        F.cross_entropy(model(train), fields[train]).backward()
        optimiser.step()

    la = Laplace(model, "classification", "all", "kron", backend=GraphGGN)
    la.fit(DataLoader(TensorDataset(train, fields[train]), batch_size=30))
    probs = node_predictive(la, test)
    print(f"{name}: accuracy {(probs.argmax(1) == fields[test]).float().mean():.0%}")
