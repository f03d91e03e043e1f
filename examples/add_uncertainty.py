"""Give an ordinary trained DGL GCN a Laplace posterior, and ask it about a class it never saw."""

import argparse

import dgl
import torch
import torch.nn.functional as F
from dgl.nn import GraphConv
from graph_data import DATA_HELP, load
from laplace import Laplace
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from dgl_bayes_gsl import GraphGGN, NodeModel, node_predictive
from dgl_bayes_gsl.metrics import calibration_error


class GCN(nn.Module):
    def __init__(self, in_feats, n_classes):
        super().__init__()
        self.first, self.second = GraphConv(in_feats, 32), GraphConv(32, n_classes)

    def forward(self, graph, feat):
        return self.second(graph, F.relu(self.first(graph, feat)))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help=DATA_HELP)
parser.add_argument("--epochs", type=int, default=200)
arguments = parser.parse_args()

torch.manual_seed(0)
edges, feat, labels, train_mask, test_mask, task = load(arguments.data)
if task != "classification":
    raise SystemExit(f"{arguments.data} has {task} targets. This example needs one class a node.")
if feat is None:
    raise SystemExit(f"{arguments.data} has no node features, which this example's GCN needs.")
graph = dgl.graph(tuple(edges), num_nodes=len(labels))
graph = dgl.to_bidirected(graph).remove_self_loop().add_self_loop()
n_classes = max(int(labels.max()), 2)  # The last class is held out, if that leaves two.
labelled = (train_mask & (labels < n_classes)).nonzero()[:, 0]
if len(labelled) < 2 or not (test_mask & (labels < n_classes)).any():
    raise SystemExit(f"{arguments.data} has too few labels to train, tune and test. See its masks.")
train_ids, val_ids = labelled[torch.randperm(len(labelled))[:400]].chunk(2)
train_loader, val_loader = (
    DataLoader(TensorDataset(ids, labels[ids]), batch_size=256) for ids in (train_ids, val_ids)
)
test_ids = test_mask.nonzero()[:, 0]

gnn = GCN(feat.shape[1], n_classes)
optimiser = torch.optim.Adam(gnn.parameters(), lr=0.03)
for _ in range(arguments.epochs):
    optimiser.zero_grad()
    F.cross_entropy(gnn(graph, feat)[train_ids], labels[train_ids]).backward()
    optimiser.step()

# The five lines.
nodes = NodeModel(gnn, graph, feat)
la = Laplace(nodes, "classification", "all", "diag", backend=GraphGGN)
la.fit(train_loader)
la.optimize_prior_precision(method="gridsearch", val_loader=val_loader, grid_size=17)
laplace_probs = node_predictive(la, test_ids)

is_seen = labels[test_ids] < n_classes
truth = labels[test_ids][is_seen]
for name, probs in ("Plain", nodes(test_ids).softmax(1).detach()), ("Laplace", laplace_probs):
    seen = probs[is_seen]
    report = (
        f"{name}: accuracy {(seen.argmax(1) == truth).float().mean():.1%}, "
        f"calibration error {calibration_error(seen, truth):.1%}, "
        f"log-likelihood {-F.nll_loss(seen.log(), truth):.2f}"
    )
    if not is_seen.all():
        entropy = torch.special.entr(probs).sum(1)
        report += f", held-out class ROC AUC {roc_auc_score(~is_seen, entropy):.2f}"
    print(report)
