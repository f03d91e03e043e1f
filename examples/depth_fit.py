"""Fit DepthGNN to labels that lie two hops away, and read the depth it finds."""

import dgl
import torch

from dgl_bayes_gsl import DepthGNN
from dgl_bayes_gsl.metrics import calibration_error

torch.manual_seed(0)
dgl.seed(0)

graph = dgl.to_bidirected(dgl.rand_graph(1000, 2000)).remove_self_loop().add_self_loop()
feat = torch.randn(1000, 4)
hop = dgl.nn.GraphConv(1, 1, weight=False, bias=False)
labels = (hop(graph, hop(graph, feat[:, :1]))[:, 0] > 0).long()
train_ids, val_ids, test_ids = torch.randperm(1000).split([600, 200, 200])

model = DepthGNN(in_feats=4, n_classes=2, truncation=6)
model.fit(graph, feat, labels, train_ids, val_ids, epochs=150)

probs = model.predict(graph, feat)[test_ids]
print(f"accuracy: {(probs.argmax(dim=1) == labels[test_ids]).float().mean():.2f}")
print(f"calibration error: {calibration_error(probs, labels[test_ids]):.2f}")
print(f"scope: {model.scope(graph, feat)}")
lower, upper = model.hop_intervals(0.9)
for index, pi in enumerate(model.hop_probabilities()):
    print(f"hop {index + 1}: pi = {pi:.2f} ({lower[index]:.2f} to {upper[index]:.2f})")
