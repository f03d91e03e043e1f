"""The process as a whole: views brought to one scale, a kernel from the evidence, a posterior."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from dgl_bayes_gsl.gp.evidence import most_evident_kernel
from dgl_bayes_gsl.gp.kernel import Kernel, Views
from dgl_bayes_gsl.gp.posterior import Moments, Posterior, at, condition
from dgl_bayes_gsl.gp.views import Named, is_tied, reach

#: Up to this many labels the posterior is exact.
MAX_ANCHORS = 1000
# More labels would hardly move the kernel, whose every step is cubic in them.
_MAX_LABELS_FOR_KERNEL = 500
_N_FOLDS = 5
# A view that varies by less than this share of its size is constant.
_LEAST_SPREAD = 1e-4
# The scope is the least reach that gains this share of what the best does.
_ENOUGH_GAIN, _STANDARD_ERRORS = 0.85, 2


class Findings(NamedTuple):
    """What a fit says about its labels.

    Attributes:
        left_out: Each one's prediction from the others.
        portable_left_out: The same, without the views that are tied to the graph.
        shares: Each view's share in the kernel.
        scope: The hops beyond which views add little.
    """

    left_out: Moments
    portable_left_out: Moments
    shares: dict[str, float]
    scope: int


@dataclass(frozen=True)
class Process:
    """For centred targets of variance about 1.

    Attributes:
        centres: With ``spreads``, what brings each view to mean 0 and mean square length 1.
        portable: The posterior for another graph, if that differs.
    """

    centres: Views
    spreads: dict[str, float]
    posterior: Posterior
    portable: Posterior | None

    @classmethod
    def fit(
        cls, named: Named, ids: Tensor, targets: Tensor, weight: Tensor
    ) -> tuple[Self, Findings]:
        centres, spreads, rows = {}, {}, {}
        for name, view in named:
            centre = view.mean(dim=0)
            spread = float((view - centre).norm()) / len(view) ** 0.5
            if spread > _LEAST_SPREAD * float(centre.norm()):
                centres[name], spreads[name] = centre, spread
                rows[name] = (view[ids] - centre) / spread
        rows |= _blank(len(ids))
        order = torch.randperm(len(ids))
        few, anchors = order[:_MAX_LABELS_FOR_KERNEL], at(rows, order[:MAX_ANCHORS])
        kernel = most_evident_kernel(at(rows, few), targets[few], weight[few])
        blind = _blind_kernels(rows, targets, weight, order)

        def conditioned(names: list[str]) -> tuple[Posterior, Moments]:
            labels = rows, targets, weight, anchors
            posterior, left_out = condition(kernel.on(names), *labels)
            for fold, other in blind:
                left_out.mean[fold] = condition(other.on(names), *labels)[1].mean[fold]
            return posterior, left_out

        posterior, left_out = conditioned(list(rows))
        portable, portable_left_out = None, left_out
        if (names := [name for name in rows if not is_tied(name)]) != list(rows):
            portable, portable_left_out = conditioned(names)

        def errors_within(hops: int) -> Tensor:
            near, some = kernel.on([name for name in rows if reach(name) <= hops]), at(rows, few)
            guesses = condition(near, some, targets[few], weight[few], some)[1].mean
            return weight[few] * (guesses - targets[few]).square().mean(dim=1)

        sizes = kernel.linear + kernel.amplitude * kernel.closeness / (1 + kernel.closeness.sum())
        shares = dict(zip(centres, (sizes[:-1] / sizes[:-1].sum()).tolist(), strict=True))
        scope = _scope({hops: errors_within(hops) for hops in sorted({*map(reach, rows)})})
        process = cls(centres, spreads, posterior, portable)
        return process, Findings(left_out, portable_left_out, shares, scope)

    def standardised(self, named: Named, n_nodes: int) -> Views:
        return _blank(n_nodes) | {
            name: (view - self.centres[name]).div_(self.spreads[name])
            for name, view in named
            if name in self.centres
        }

    def given(self, names: Collection[str]) -> Posterior:
        """The posterior that suits these views."""
        has_all = all(name in names for name in self.centres)
        return self.posterior if has_all or self.portable is None else self.portable


def _blind_kernels(
    rows: Views, targets: Tensor, weight: Tensor, order: Tensor
) -> list[tuple[Tensor, Kernel]]:
    """Folds of few labels, each with the kernel of the others: its own would flatter them."""
    if not _N_FOLDS <= len(order) <= _MAX_LABELS_FOR_KERNEL:
        return []
    folds = order.tensor_split(_N_FOLDS)
    rests = (order[~torch.isin(order, fold)] for fold in folds)
    kernels = (most_evident_kernel(at(rows, rest), targets[rest], weight[rest]) for rest in rests)
    return list(zip(folds, kernels, strict=True))


def _blank(n_nodes: int) -> Views:
    """A view that says nothing, so that a kernel always has one."""
    return {"nothing": torch.zeros(n_nodes, 1, dtype=torch.float32)}


def _scope(errors: dict[int, Tensor]) -> int:
    gains = {hops: errors[0] - error for hops, error in errors.items()}
    best = max(gains.values(), key=lambda gain: float(gain.mean()))
    if best.mean() <= _STANDARD_ERRORS * best.std(correction=0) / len(best) ** 0.5:
        return 0
    return min(hops for hops, gain in gains.items() if gain.mean() >= _ENOUGH_GAIN * best.mean())
