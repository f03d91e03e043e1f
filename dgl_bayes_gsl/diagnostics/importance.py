"""What the score loses without each column, and without each relation."""

from functools import cache, partial
from typing import Any

import torch
from sklearn.metrics import average_precision_score
from torch import Tensor

from dgl_bayes_gsl.diagnostics.scores import rare_outputs
from dgl_bayes_gsl.ensemble.ablation import Ablation
from dgl_bayes_gsl.features.blocks import FeatureBlock


def column_losses(ablation: Ablation) -> dict[Any, float]:
    without = ablation.errors_without_columns
    return _losses(ablation, {name: (ablation.errors, errors) for name, errors in without.items()})


def relation_losses(ablation: Ablation) -> dict[Any, float]:
    """Blocks along any edge mix the relations, so several are compared without those."""
    features = ablation.task.features
    kinds: dict[str, set[str]] = {}
    for step in features.steps:
        kinds.setdefault(step.kind, set()).add(step.relation)
    mixed = kinds.pop("", set())
    if len(kinds) < 2:
        without = ablation.errors_with(lambda block: not block.hops)
        names = list(kinds) or ["edges"] * features.has_graph
        return _losses(ablation, dict.fromkeys(names, (ablation.errors, without)))

    def errors_without(relations: set[str]) -> Tensor:
        def is_kept(block: FeatureBlock) -> bool:
            return bool(block.path or not block.hops) and (relations | mixed).isdisjoint(block.path)

        return ablation.errors_with(is_kept)

    with_all = errors_without(set())
    return _losses(ablation, {kind: (with_all, errors_without(own)) for kind, own in kinds.items()})


def _losses(ablation: Ablation, errors: dict[Any, tuple[Tensor, Tensor]]) -> dict[Any, float]:
    """From the errors with and without each part, the greatest loss first."""
    if len(ablation.targets) < 2:
        return {}
    score = cache(partial(_score, ablation))  # Most parts are compared with the same errors.
    # Squared errors break the ties of a score that counts labels.
    keys = {
        name: (score(kept) - score(lost), float(lost.square().sum()))
        for name, (kept, lost) in errors.items()
    }
    return {name: keys[name][0] for name in sorted(keys, key=keys.__getitem__, reverse=True)}


def _score(ablation: Ablation, errors: Tensor) -> float:
    """The average precision if a class is rare, and else the report's own score."""
    task, labels = ablation.task, ablation.labels.labels
    likelihood, variance = task.likelihood, task.spread**2 * errors.square().mean().view(1, 1)
    _, slope = ablation.reference.doubt(variance.clamp(min=1e-6), likelihood)
    outputs = task.base + slope * task.spread * (ablation.targets - errors)
    if (rare := rare_outputs(labels, likelihood)) is not None:
        flags, probs = likelihood.as_numbers(labels), likelihood.predict(outputs.double())
        return float(average_precision_score(flags[:, rare].numpy(), probs[:, rare].numpy()))
    decisions = likelihood.decide(outputs)
    return float(likelihood.merits(decisions, labels, torch.ones(len(labels))).mean())
