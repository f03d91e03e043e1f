"""Train DepthGNN in a plain Pyro loop on labels that lie one hop away, and sample from it."""

import dgl
import torch
from pyro.infer import SVI, Predictive, Trace_ELBO
from pyro.optim import Adam

from dgl_bayes_gsl import DepthGNN

torch.manual_seed(0)
dgl.seed(0)

graph = dgl.to_bidirected(dgl.rand_graph(1000, 2000)).remove_self_loop().add_self_loop()
feat = torch.randn(1000, 4)
hop = dgl.nn.GraphConv(1, 1, weight=False, bias=False)
labels = (hop(graph, feat[:, :1])[:, 0] > 0).long()
train_mask = torch.rand(1000) < 0.5

model = DepthGNN(in_feats=4, n_classes=2, truncation=6)
svi = SVI(model.model, model.guide, Adam({"lr": 0.01}), Trace_ELBO())
for step in range(1, 151):
    loss = svi.step(graph, feat, labels, train_mask)
    if step % 50 == 0:
        print(f"step {step}: loss {loss:.0f}")

model.eval()
samples = Predictive(model.model, guide=model.guide, num_samples=30)(graph, feat)
votes = samples["labels"].flatten(end_dim=-2).mode(dim=0).values
print(f"accuracy: {(votes == labels)[~train_mask].float().mean():.2f}")
print(f"scope: {model.scope(graph, feat)}")
