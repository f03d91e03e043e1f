"""A small planted graph for scored LAG."""

from typing import NamedTuple

import dgl
import torch
import torch.nn.functional as F

from dgl_bayes_gsl import LAG

D, C = 6, 3


def planted(n_nodes=30, false_share=0.4, noise=0.5, seed=0):
    """Two edges a node, of which the first are false, and a label for one node in three."""
    torch.manual_seed(seed)
    labels = torch.arange(n_nodes) % C
    src, dst = torch.randint(n_nodes, (2, 2 * n_nodes))
    shift = torch.randint(1, C, dst.shape) * (torch.arange(len(dst)) < false_share * len(dst))
    dst += (labels[src] + shift) % C - labels[dst]
    return {
        "graph": dgl.graph((src, dst), num_nodes=n_nodes),
        "feat": F.one_hot(labels, D) + noise * torch.randn(n_nodes, D),
        "labels": labels,
        "train_mask": torch.arange(n_nodes) < n_nodes // 3,
    }


def few_labels(false_share, noise):
    """600 nodes, of which 15 are labelled, with 34 more features of pure noise."""
    data = planted(600, false_share, noise)
    feat = torch.cat([data["feat"], noise * torch.randn(600, 34)], dim=1)
    return data | {"feat": feat, "train_mask": torch.arange(600) < 15}


class HeldOut(NamedTuple):
    accuracy: float
    overconfidence: float
    loss: float


def held_out(make, data, **settings):
    """How a new model's fit does from node 200 on."""
    torch.manual_seed(0)
    model = make()
    model.fit(**data, **{"epochs": 80} | settings, progress=False)
    probs, labels = model.predict(*inputs(data))[200:], data["labels"][200:]
    accuracy = (probs.argmax(dim=1) == labels).float().mean().item()
    loss = F.nll_loss(probs.log(), labels).item()
    return HeldOut(accuracy, probs.amax(dim=1).mean().item() - accuracy, loss)


def fit(data, options=(), **settings):
    torch.manual_seed(1)
    model = LAG(data["feat"].shape[1], C, **{"hidden": 5, "candidates": 3} | dict(options))
    quick = {"epochs": 6, "burn_in": 1, "update_every": 2, "progress": False}
    return model, model.fit(**data, **quick | settings)


def inputs(data):
    return data["graph"], data["feat"], data.get("edge_weight")


def dense(graph, weight):
    """``matrix[dst, src]``."""
    matrix = weight.new_zeros(graph.num_nodes(), graph.num_nodes())
    return matrix.index_put(graph.edges()[::-1], weight)


def dense_logits(adjacency, feat, parameters, hops=4):
    """The built-in network, from its description in docs/structure.md."""
    first, first_bias, spread, own, last_bias = parameters
    normalised = adjacency / (adjacency.sum(1, keepdim=True) * adjacency.sum(0)).sqrt()
    hidden = (feat @ first + first_bias).relu()
    scores = hidden @ spread
    for _ in range(hops):
        scores = 0.9 * normalised @ scores + 0.1 * hidden @ spread
    return scores + 0.6 * hidden @ own + last_bias
