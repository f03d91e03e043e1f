"""Keep a layer with its own autograd Function on the fast route, from outside the package."""

import dgl
import torch
from torch import nn

from dgl_bayes_gsl import NodeModel, log_evidence
from dgl_bayes_gsl.curvature import Operation, register_rule


class Diffuse(torch.autograd.Function):
    """``out[dst] += weight * x[src]``: it stands for your own kernel."""

    @staticmethod
    def forward(ctx, x, weight, src, dst):
        ctx.save_for_backward(x, weight, src, dst)
        return torch.zeros_like(x).index_add(0, dst, weight[:, None] * x[src])

    @staticmethod
    def backward(ctx, grad):
        x, weight, src, dst = ctx.saved_tensors
        x_grad = torch.zeros_like(x).index_add(0, src, weight[:, None] * grad[dst])
        return x_grad, (x[src] * grad[dst]).sum(dim=1), None, None


class DiffusionLayer(nn.Linear):
    def forward(self, graph, feat, edge_weight):
        return Diffuse.apply(super().forward(feat).tanh(), edge_weight, *graph.edges())


def diffuse_rule(op: Operation) -> None:
    _, weight, src, dst = op.node.saved_tensors
    op.pass_along_edges(0, src, dst, weight)


register_rule(Diffuse, diffuse_rule)

torch.manual_seed(0)
graph, feat = dgl.rand_graph(20, 60), torch.randn(20, 4, dtype=torch.float64)
ids, labels = torch.arange(6), torch.arange(6) % 3
edge_weight = torch.rand(60, dtype=torch.float64, requires_grad=True)
layer = DiffusionLayer(4, 3, dtype=torch.float64)

evidence = log_evidence(NodeModel(layer, graph, feat, edge_weight), ids, labels)
(gradient,) = torch.autograd.grad(evidence, edge_weight)
print(f"Log evidence {evidence:.3f}; it would gain most from edge {gradient.argmax()}.")
