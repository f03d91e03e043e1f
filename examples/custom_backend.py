"""Give LAG a laplace-torch curvature backend of your own: here, a one-probe GGN diagonal."""

import dgl
import torch
import torch.nn.functional as F
from laplace.curvature import GGNInterface

from dgl_bayes_gsl import LAG


class SharedProbeGGN(GGNInterface):
    """Random signs over nodes and classes give an unbiased diagonal in one backward pass."""

    def diag(self, x, y, **kwargs):
        outputs = self.model(x)
        probs = outputs.softmax(dim=1)
        signs = (torch.randint_like(probs, 2) * 2 - 1) * probs.sqrt()
        probe = signs - probs * signs.sum(dim=1, keepdim=True)
        # LAG differentiates both results with respect to the edges, so neither is detached.
        gradients = torch.autograd.grad(outputs, self.params, probe, create_graph=True)
        diagonal = torch.cat([gradient.flatten() for gradient in gradients]).square()
        return self.factor * self.lossfunc(outputs, y), diagonal


torch.manual_seed(0)
labels = torch.arange(60) % 3
graph, feat = dgl.rand_graph(60, 120), F.one_hot(labels) + 0.3 * torch.randn(60, 3)

model = LAG(3, 3, edges="binary", backend=SharedProbeGGN)
history = model.fit(graph, feat, labels, torch.arange(40), epochs=60, progress=False)
print(f"Edges added: {history[-1]['edges_added']}, removed: {history[-1]['edges_removed']}")
