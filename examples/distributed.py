"""Train a GCN on several processes, then score its graph by the evidence of all their labels.

Run it with ``torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/distributed.py``.
"""

import dgl
import torch
import torch.distributed as dist
import torch.nn.functional as F
from dgl.dataloading import MultiLayerFullNeighborSampler
from dgl.nn import GraphConv
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from dgl_bayes_gsl import NodeModel, log_evidence, reweight_for_norm
from dgl_bayes_gsl.distributed import own_share


class GCN(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = GraphConv(8, 16), GraphConv(16, 3)

    def forward(self, blocks, x, edge_weight=(None, None)):
        hidden = self.first(blocks[0], x, edge_weight=edge_weight[0]).relu()
        return self.second(blocks[1], hidden, edge_weight=edge_weight[1])


dist.init_process_group("gloo")

# Every process holds the same graph, in which a third of the edges join different classes.
torch.manual_seed(0)
n_nodes = 600
labels = torch.arange(n_nodes) % 3
feat = F.one_hot(labels, 8) + torch.randn(n_nodes, 8)
src, dst = torch.randint(n_nodes, (2, 3000))
dst[1500:] += labels[src[1500:]] - labels[dst[1500:]]
graph = dgl.graph((src, dst), num_nodes=n_nodes).add_self_loop()
train_ids = torch.arange(201)

gnn, sampler = GCN(), MultiLayerFullNeighborSampler(2)
model = DistributedDataParallel(NodeModel(gnn, graph, feat, sampler=sampler))
optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
for _ in range(10):
    # Each batch is split, so all processes take as many steps and no node is padded in.
    for batch in train_ids.split(100):
        ids = own_share(batch)
        loss = F.cross_entropy(model(ids), labels[ids], reduction="sum")
        optimiser.zero_grad()
        (loss * dist.get_world_size() / len(batch)).backward()  # DDP averages over processes.
        optimiser.step()

weight = torch.ones(graph.num_edges(), requires_grad=True)
nodes = NodeModel(gnn, graph, feat, reweight_for_norm(graph, weight), sampler=sampler)
ids = own_share(train_ids)
evidence = log_evidence(nodes, ids, labels[ids], batch_size=64, distributed=True)
evidence.backward()

if dist.get_rank() == 0:
    src, dst = graph.edges()
    agree = labels[src] == labels[dst]
    print(f"log evidence {evidence:.2f} on {dist.get_world_size()} processes")
    print(f"mean edge gradient within classes {weight.grad[agree & (src != dst)].mean():.4f}")
    print(f"mean edge gradient between classes {weight.grad[~agree].mean():.4f}")
dist.barrier()  # The last collective must let go of its tensors before the group ends.
dist.destroy_process_group()
