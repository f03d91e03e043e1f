"""How many hops the predictions rest on, along all edges and along each relation."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from dgl_bayes_gsl.ensemble.members.base import Reference, Task
from dgl_bayes_gsl.features.blocks import FeatureBlock
from dgl_bayes_gsl.gp.model import MAX_LABELS_FOR_KERNEL
from dgl_bayes_gsl.gp.posterior import leave_one_out_errors

# The scope is the least reach that gains this share of what the best does, if that gain is clear.
_ENOUGH_GAIN, _STANDARD_ERRORS = 0.85, 2


def scopes(reference: Reference, task: Task) -> tuple[int, dict[str, int]]:
    """From the process's leave-one-out errors, as it is denied the blocks that look further."""
    generator = torch.Generator().manual_seed(task.seed)
    some = torch.randperm(len(task.train.ids), generator=generator)[:MAX_LABELS_FOR_KERNEL]
    (ids, _, weight), blocks = task.train.where(some), task.features.blocks(reference.labels)
    posterior, rows = reference.process.on(blocks, ids)
    kernel = posterior.kernel
    grams = torch.stack([rows[name] @ rows[name].T for name in kernel.names])

    def scope(reach: Callable[[FeatureBlock], int | None]) -> int:
        """A block whose ``reach`` is None is never used."""
        reaches = [reach(blocks[name]) if name in blocks else 0 for name in kernel.names]
        errors = {}
        for hops in sorted({hops for hops in reaches if hops is not None}):
            kept = [place for place, own in enumerate(reaches) if own is not None and own <= hops]
            near = kernel.on([kernel.names[place] for place in kept])
            missed = leave_one_out_errors(
                near.of_grams(grams[kept]), near.noise / weight, task.targets[some]
            )
            errors[hops] = weight * missed.square().mean(dim=1)
        return _least_sufficient(errors)

    overall = scope(lambda block: block.hops)
    relations = list(dict.fromkeys(step.relation for step in task.features.steps))
    if len(relations) < 2:
        return overall, dict.fromkeys(relations, overall)
    return overall, {name: scope(partial(_reach_along, name)) for name in relations}


def _reach_along(relation: str, block: FeatureBlock) -> int | None:
    """The last hop at which ``block`` follows a relation, or None if it mixes all relations."""
    if block.hops > len(block.path):
        return None
    return max((hop for hop, name in enumerate(block.path, 1) if name == relation), default=0)


def _least_sufficient(errors: dict[int, Tensor]) -> int:
    gains = {hops: errors[0] - error for hops, error in errors.items()}
    best = max(gains.values(), key=lambda gain: float(gain.mean()))
    if best.mean() <= _STANDARD_ERRORS * best.std(correction=0) / len(best) ** 0.5:
        return 0
    return min(hops for hops, gain in gains.items() if gain.mean() >= _ENOUGH_GAIN * best.mean())
