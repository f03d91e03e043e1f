"""Three networks as users train them, kept on disk so that each is trained once."""

import copy
import math
from pathlib import Path

import dgl
import torch
import torch.nn.functional as F
from dgl.nn import GATConv, GraphConv, SAGEConv
from torch import Tensor, nn

from benchmarks.datasets import Split
from dgl_bayes_gsl.ops.sparse import multiply

EPOCHS, WIDTH, HEADS = 200, 64, 8
# The last epoch has seen no validation label. The best has the least validation loss.
STOPS = "last", "best"


class SparseLinear(nn.Linear):
    """Several times faster than ``nn.Linear`` on sparse features."""

    def forward(self, feat: Tensor) -> Tensor:
        product = multiply(feat, self.weight.T)
        return product if self.bias is None else product + self.bias


class GCN(nn.Module):
    def __init__(self, in_feats: int, n_classes: int) -> None:
        super().__init__()
        self.embed = SparseLinear(in_feats, WIDTH, bias=False)
        self.first, self.second = GraphConv(WIDTH, WIDTH, weight=False), GraphConv(WIDTH, n_classes)

    def forward(self, graph: dgl.DGLGraph, feat: Tensor) -> Tensor:
        hidden = self.first(graph, self.embed(feat)).relu()
        return self.second(graph, F.dropout(hidden, 0.5, self.training))


class GraphSAGE(nn.Module):
    def __init__(self, in_feats: int, n_classes: int) -> None:
        super().__init__()
        self.first = SAGEConv(in_feats, WIDTH, "mean")
        self.first.fc_self = SparseLinear(in_feats, WIDTH)
        self.first.fc_neigh = SparseLinear(in_feats, WIDTH, bias=False)
        self.second = SAGEConv(WIDTH, n_classes, "mean")

    def forward(self, graph: dgl.DGLGraph, feat: Tensor) -> Tensor:
        return self.second(graph, F.dropout(self.first(graph, feat).relu(), 0.5, self.training))


class GAT(nn.Module):
    def __init__(self, in_feats: int, n_classes: int) -> None:
        super().__init__()
        self.first = GATConv(in_feats, WIDTH // HEADS, HEADS)
        self.first.fc = SparseLinear(in_feats, WIDTH, bias=False)
        self.second = GATConv(WIDTH, n_classes, 1, feat_drop=0.6)

    def forward(self, graph: dgl.DGLGraph, feat: Tensor) -> Tensor:
        return self.second(graph, F.elu(self.first(graph, feat).flatten(1)))[:, 0]


NETWORKS = {network.__name__: network for network in (GCN, GraphSAGE, GAT)}


def trained(
    name: str, graph: dgl.DGLGraph, feat: Tensor, labels: Tensor, split: Split, cache: Path
) -> dict[str, nn.Module]:
    """The network at each of ``STOPS``."""
    gnn = NETWORKS[name](feat.shape[1], int(labels.max()) + 1)
    if not cache.exists():
        cache.parent.mkdir(parents=True, exist_ok=True)
        torch.save(_train(gnn, graph, feat, labels, split), cache)
    networks = {stop: copy.deepcopy(gnn).eval() for stop in STOPS}
    for stop, state in torch.load(cache).items():
        networks[stop].load_state_dict(state)
    return networks


def _train(
    gnn: nn.Module, graph: dgl.DGLGraph, feat: Tensor, labels: Tensor, split: Split
) -> dict[str, dict[str, Tensor]]:
    optimiser = torch.optim.Adam(gnn.parameters(), 0.01, weight_decay=5e-4, fused=True)
    least, best = math.inf, {}
    for epoch in range(1, EPOCHS + 1):
        optimiser.zero_grad()
        F.cross_entropy(gnn.train()(graph, feat)[split.train], labels[split.train]).backward()
        optimiser.step()
        if epoch % 5 == 0:
            with torch.no_grad():
                loss = float(F.cross_entropy(gnn.eval()(graph, feat)[split.val], labels[split.val]))
            if loss < least:
                least, best = loss, copy.deepcopy(gnn.state_dict())
    return {"last": gnn.state_dict(), "best": best}
