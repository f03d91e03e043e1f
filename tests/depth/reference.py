"""Small problems, and the paper's equations written out densely in float64."""

from typing import NamedTuple

import dgl
import numpy as np
import torch

from dgl_bayes_gsl import DepthGNN
from dgl_bayes_gsl.data import Labelled, Targets
from dgl_bayes_gsl.depth.fitting import ElboFit
from dgl_bayes_gsl.depth.options import Settings


class Problem(NamedTuple):
    graph: dgl.DGLGraph
    feat: torch.Tensor
    labels: torch.Tensor
    train: torch.Tensor


def tiny(seed=0, n_nodes=12, n_edges=24, n_feats=5, n_classes=3):
    """Directed, with repeats, self-loops and an isolated last node."""
    rng = np.random.default_rng(seed)
    ends = torch.as_tensor(rng.integers(n_nodes - 1, size=(2, n_edges)))
    ends = torch.cat([ends, ends[:, :2], torch.zeros(2, 1, dtype=torch.long)], dim=1)
    return Problem(
        dgl.graph(tuple(ends), num_nodes=n_nodes),
        torch.as_tensor(rng.normal(size=(n_nodes, n_feats))),
        torch.as_tensor(rng.integers(n_classes, size=n_nodes)),
        torch.arange(n_nodes) % 2 == 0,
    )


def planted(depth, seed=0, n_nodes=400, n_feats=4):
    """The label is the sign of the first feature after ``depth`` hops."""
    rng = np.random.default_rng(seed)
    graph = dgl.graph(tuple(rng.integers(n_nodes, size=(2, 2 * n_nodes))), num_nodes=n_nodes)
    feat = rng.normal(size=(n_nodes, n_feats))
    signal = np.linalg.matrix_power(normalised(adjacency(graph)), depth) @ feat[:, 0]
    train = torch.arange(n_nodes) < 0.7 * n_nodes
    return Problem(graph, torch.tensor(feat).float(), torch.tensor(signal > 0).long(), train)


def scrambled(seed=0, **options):
    """A float64 model for ``tiny`` in eval mode, with no parameter at its starting value."""
    torch.manual_seed(seed)
    options = {"truncation": 3, "hidden": 4, "alpha": 5, "beta": 2} | options
    model = DepthGNN(5, 3, **options).double().eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.05 if "raw_" in name else 0.5)
    return model


def elbo_fit(model, problem, weight=None, **changes):
    """The object behind ``fit``, before its first step."""
    settings = {"lr": 0.01, "consistency": 0, "calibrate": False, "distributed": False}
    settings = Settings(**settings | {"n_particles": 1, "val_every": 1} | changes)
    ids = problem.train.nonzero()[:, 0]
    train = Labelled(ids, problem.labels[ids], torch.ones(len(ids)).double())
    graph = model._prepared(problem.graph, problem.feat, weight)
    return ElboFit(model, graph, Targets(train, None, len(problem.feat)), settings)


def with_gradient(loss, model):
    """One vector of the loss and its gradient."""
    grads = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return torch.cat([loss.detach()[None], *(grad.flatten() for grad in grads)])


def adjacency(graph, weight=None):
    """Symmetric, without self-loops; of repeats, the largest weight."""
    dense = np.zeros((graph.num_nodes(),) * 2)
    for edge, (i, j) in enumerate(zip(*graph.edges(), strict=True)):
        if i != j:
            value = 1.0 if weight is None else float(weight[edge])
            dense[i, j] = dense[j, i] = max(dense[i, j], value)
    return dense


def normalised(dense):
    looped = dense + np.eye(len(dense))
    scale = np.diag(looped.sum(axis=1) ** -0.5)
    return scale @ looped @ scale


def scaled(feat):
    """For features without a whole row of outliers."""
    feat = np.asarray(feat)
    centred = feat - np.sort(feat, axis=0)[(len(feat) - 1) // 2]
    columns, n_usual = np.zeros_like(centred), 0
    for index in np.flatnonzero(centred.any(axis=0)):
        sizes = np.abs(centred[:, index])
        limit = 4 * np.quantile(sizes[sizes > 0], 0.9, method="lower")
        usual = sizes[(sizes > 0) & (sizes <= limit)]
        drawn_in = sizes.clip(max=limit) * (1 + np.log((sizes / limit).clip(1)))
        columns[:, index] = np.sign(centred[:, index]) * drawn_in / np.sqrt(np.mean(usual**2))
        n_usual += len(usual)
    rows = columns / np.sqrt(n_usual / len(feat))
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) / 5).clip(1)


def importance(model, dense, feat):
    """κ / mean κ for each undirected edge, in row-major order."""
    rows = scaled(feat)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300)
    u, v = (rows[ends] for ends in np.triu(dense).nonzero())
    kernel, dots = model.process.kernel, (u * v).sum(axis=1).clip(1e-6)
    if model.options.kernel == "rbf":
        distances = ((u - v) ** 2).sum(axis=1)
        values = np.exp(-kernel.gamma.item() * distances / distances.std())
    elif model.options.kernel == "polynomial":
        values = dots ** kernel.degree.item()
    else:
        values = dots if model.options.kernel == "linear" else np.ones(len(u))
    return values / values.mean()


def concentrations(model):
    posterior = model.process.sticks.posterior()
    return (c.detach().numpy()[:, 0] for c in (posterior.concentration1, posterior.concentration0))


def logits(model, dense, feat, masks):
    """The network's output under ``masks``: a row a hop, a column an edge, then one a loop."""
    weights = {k: v.numpy() for k, v in model.network.state_dict().items()}
    convolution, skip = model.options.hop == "convolution", model.options.skip
    state = np.maximum(scaled(feat) @ weights["encoder.weight"] + weights["encoder.bias"], 0)
    walk = (dense + np.eye(len(dense))) / (dense.sum(axis=1, keepdims=True) + 1)
    rows, columns = np.triu(dense).nonzero()
    for hop, mask in enumerate(masks):
        z = np.diag(mask[len(rows) :]) if convolution else np.eye(len(dense))
        z[rows, columns] = z[columns, rows] = mask[: len(rows)]
        spread = (normalised(dense) * z) @ state
        if convolution:
            state = np.maximum(spread @ weights[f"convs.{hop}.weight"], 0) + skip * state
        else:
            state = spread + skip * (1 - (walk * z).sum(axis=1, keepdims=True)) * state
    return state @ weights["head.weight"].T + weights["head.bias"]
