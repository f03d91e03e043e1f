"""Brute-force float64 references: whole Jacobians and the textbook formulas.

Nothing here imports the package.
"""

import math

import torch
import torch.nn.functional as F


def jacobian(outputs, parameters, create_graph=False):
    """(S, C, P), by one backward pass an entry."""
    rows = [
        torch.autograd.grad(
            entry, parameters, retain_graph=True, create_graph=create_graph, materialize_grads=True
        )
        for entry in outputs.flatten()
    ]
    flat = torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])
    return flat.view(*outputs.shape, -1)


def loss(outputs, targets, likelihood):
    if likelihood == "classification":
        return F.cross_entropy(outputs, targets, reduction="sum")
    return (outputs - targets).square().sum() / 2


def output_curvature(outputs, targets, likelihood, kind):
    """(S, C, C): the loss Hessian for "ggn", the gradient's outer product for "ef"."""
    n_outputs = outputs.shape[1]
    probs = outputs.softmax(1)
    if kind == "ef":
        is_regression = likelihood == "regression"
        residual = outputs - targets if is_regression else probs - F.one_hot(targets, n_outputs)
        return residual[:, :, None] * residual[:, None, :]
    if likelihood == "regression":
        return torch.eye(n_outputs, dtype=outputs.dtype).expand(len(outputs), -1, -1)
    return torch.diag_embed(probs) - probs[:, :, None] * probs[:, None, :]


def curvature(outputs, parameters, targets, likelihood, kind="ggn", create_graph=False):
    """(P, P)."""
    J = jacobian(outputs, parameters, create_graph)
    return torch.einsum(
        "icp,ick,ikq->pq", J, output_curvature(outputs, targets, likelihood, kind), J
    )


def log_evidence(outputs, parameters, targets, likelihood, H, prior_precision=1.0):
    """Equation 2 of the LAG paper with its constants, for unit noise and a (P, P) curvature."""
    theta = torch.cat([p.flatten() for p in parameters])
    log_likelihood = -loss(outputs, targets, likelihood)
    if likelihood == "regression":
        log_likelihood = log_likelihood - outputs.numel() * math.log(2 * math.pi) / 2
    log_det_ratio = torch.logdet(H / prior_precision + torch.eye(len(H), dtype=H.dtype))
    return log_likelihood - (log_det_ratio + prior_precision * theta @ theta) / 2


def curvature_of(p, kind="ggn"):
    """The curvature of a problem from tests.models, through DGL's own backward passes."""
    return curvature(p.outputs(), p.parameters, p.targets, p.likelihood, kind).detach()


def dense_gcn(adjacency, feat, parameters):
    """Two ReLU GCN layers on ``adjacency[dst, src]``, normalised by weighted degree."""
    first, first_bias, second, second_bias = parameters
    normalised = adjacency / (adjacency.sum(1, keepdim=True) * adjacency.sum(0)).sqrt()
    return normalised @ (normalised @ feat @ first + first_bias).relu() @ second + second_bias


def relative_error(actual, expected):
    actual, expected = actual.detach(), expected.detach()
    assert actual.shape == expected.shape
    assert expected.abs().max() > 0
    return float((actual - expected).abs().max() / expected.abs().max())
