"""How many hops the predictions rest on, along all edges and along each relation."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from dgl_bayes_gsl.ensemble.ablation import Ablation
from dgl_bayes_gsl.features.blocks import FeatureBlock

# The scope is the least reach that gains this share of what the best does, if that gain is clear.
_ENOUGH_GAIN, _STANDARD_ERRORS = 0.85, 2


def scopes(ablation: Ablation) -> tuple[int, dict[str, int]]:
    """From the process's leave-one-out errors, as it is denied the blocks that look further."""

    def scope(reach: Callable[[FeatureBlock], int | None]) -> int:
        """A block whose ``reach`` is None is never used."""

        def errors(hops: int) -> Tensor:
            missed = ablation.errors_with(lambda block: reach(block) in range(hops + 1))
            return ablation.labels.weight * missed.square().mean(dim=1)

        reaches = {reach(block) or 0 for block in ablation.blocks}
        return _least_sufficient({hops: errors(hops) for hops in sorted(reaches)})

    overall = scope(lambda block: block.hops)
    relations = list(dict.fromkeys(step.relation for step in ablation.task.features.steps))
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
