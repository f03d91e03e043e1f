"""A diagonal Laplace posterior on the network's weights, and what it says of the predictions."""

from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call

from dgl_bayes_gsl.calibration import match_confidence
from dgl_bayes_gsl.curvature.node_model import NodeModel
from dgl_bayes_gsl.curvature.probes import GraphProbes
from dgl_bayes_gsl.distributed import own_share, summed
from dgl_bayes_gsl.graph.inputs import Labelled
from dgl_bayes_gsl.metrics import Uncertainty
from dgl_bayes_gsl.noise import fresh_seed, seeded
from dgl_bayes_gsl.structure.network import Network, layer_norms_frozen

_PROBES = 16
# A diagonal posterior ignores that the weights' errors cancel, and so overstates the logits' error.
# Draws are scaled by this one factor, chosen on validation labels: see docs/benchmarks-scored.md.
_COOLING = 0.18
_CALIBRATION_NODES, _CALIBRATION_SAMPLES = 4096, 16
_CENTRING_ROUNDS, _BLOCK = 30, 512
# The linearisation is a difference over this share of a draw.
_STEP = 1e-3


def weight_deviations(
    network: Network, nodes: NodeModel, train: Labelled, prior_precision: float, distributed: bool
) -> Tensor:
    """Each weight's posterior standard deviation, flat; 0 for those outside the posterior."""
    parameters = list(network.gnn.parameters())
    ids, labels = map(own_share, train) if distributed else train
    with layer_norms_frozen(network.gnn):
        is_free = torch.cat([p.new_full((p.numel(),), p.requires_grad) for p in parameters]) > 0
        backend = GraphProbes(nodes, "classification", n_probes=_PROBES)
        diagonal = parameters[0].new_zeros(int(is_free.sum()))
        for batch in zip(network.batches(ids), network.batches(labels), strict=True):
            diagonal += backend.diag(*batch)[1] if len(batch[0]) else 0
    precision = (summed(diagonal) if distributed else diagonal) + prior_precision
    return diagonal.new_zeros(len(is_free)).masked_scatter(is_free, precision.rsqrt())


def logit_scale(network: Network, nodes: NodeModel, deviations: Tensor, train_ids: Tensor) -> float:
    """The factor on the logits that makes them as confident as the posterior predictive.

    It is measured on unlabelled nodes, if there are any, and reads no label.
    """
    everyone = torch.randperm(len(nodes.feat)).to(train_ids)
    unlabelled = everyone[~torch.isin(everyone, train_ids)]
    ids = (unlabelled if len(unlabelled) else everyone)[:_CALIBRATION_NODES]
    mean, errors = _logit_draws(network, nodes, ids, deviations, _CALIBRATION_SAMPLES)
    confidence = (mean + errors).softmax(dim=2).mean(dim=0).amax(dim=1).mean()
    return match_confidence(mean, float(confidence))


def uncertainty(
    network: Network, nodes: NodeModel, deviations: Tensor, scale: float, n_samples: int
) -> Uncertainty:
    """The uncertainty of posterior samples, shifted so that they average to the prediction."""
    ids = torch.arange(len(nodes.feat), device=deviations.device)
    mean, errors = _logit_draws(network, nodes, ids, deviations, n_samples)
    prediction = (mean * scale).softmax(dim=1)
    parts = zip(prediction.split(_BLOCK), errors.add_(mean).split(_BLOCK, dim=1), strict=True)
    noise = torch.cat([_entropy(_centred(logits, goal)).mean(dim=0) for goal, logits in parts])
    entropy = _entropy(prediction)
    return Uncertainty(entropy, (entropy - noise.to(entropy)).clamp(min=0))


def _centred(logits: Tensor, goal: Tensor) -> Tensor:
    """``(S, n, C)`` probabilities that average to ``goal``, by Sinkhorn's scaling."""
    tiny = torch.finfo(torch.float32).tiny
    samples = logits.double().softmax(dim=2).clamp_(min=tiny)
    for _ in range(_CENTRING_ROUNDS):
        samples.mul_(goal.clamp(min=tiny) / samples.mean(dim=0))
        samples.div_(samples.sum(dim=2, keepdim=True))
    return samples


def _entropy(probs: Tensor) -> Tensor:
    return torch.special.entr(probs).sum(dim=-1)


@torch.no_grad()
def _logit_draws(
    network: Network, nodes: NodeModel, ids: Tensor, deviations: Tensor, n_samples: int
) -> tuple[Tensor, Tensor]:
    """The ``(n, C)`` logits of these nodes, and ``(n_samples, n, C)`` draws of their error."""
    named, sampling_seed = dict(nodes.named_parameters()), fresh_seed()

    def logits(parameters: dict[str, Any]) -> Tensor:
        with seeded(sampling_seed):  # A difference needs the same neighbours on both sides.
            batches = network.batches(ids)
            return torch.cat([functional_call(nodes, parameters, batch) for batch in batches])

    mean, sizes = logits(named), [parameter.numel() for parameter in named.values()]
    errors = mean.new_empty(n_samples, *mean.shape)
    for error in errors:
        steps = (_STEP * deviations * torch.randn_like(deviations)).split(sizes)
        pairs = zip(named.items(), steps, strict=True)
        error.copy_(logits({name: p + step.view_as(p) for (name, p), step in pairs}) - mean)
    return mean, errors.mul_(_COOLING / _STEP)
