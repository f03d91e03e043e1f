"""The process as a whole: blocks brought to one scale, a kernel from the evidence, a posterior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from torch import Tensor

from dgl_bayes_gsl.features.blocks import FeatureBlock
from dgl_bayes_gsl.gp.anchors import disguised
from dgl_bayes_gsl.gp.evidence import most_evident_kernel
from dgl_bayes_gsl.gp.kernel import Blocks, Kernel
from dgl_bayes_gsl.gp.posterior import NODES_AT_ONCE, Moments, Posterior, at, condition, exact

# Up to this many labels, each is an anchor.
_MAX_ANCHORS = 1200
#: More labels would hardly move the kernel, whose every step is cubic in them.
MAX_LABELS_FOR_KERNEL = 500
# A block that varies by less than this share of its size is constant.
_LEAST_SPREAD = 1e-4
# A block that says nothing, so that a kernel always has one.
_BLANK = "nothing"


@dataclass(frozen=True)
class GaussianProcess:
    """For centred targets of variance about 1.

    Attributes:
        centres: With ``spreads``, what brings each block to mean 0 and mean square length 1.
        inductive: The posterior without the transductive blocks, if there are any.
    """

    centres: Blocks
    spreads: dict[str, float]
    posterior: Posterior
    inductive: Posterior | None

    @classmethod
    def fit(
        cls,
        blocks: Mapping[str, FeatureBlock],
        ids: Tensor,
        targets: Tensor,
        weight: Tensor,
        least_noise: float,
        kernels: Sequence[Kernel] = (),
        is_kept: bool = True,
    ) -> Self:
        """``ids`` are in a random order. The mean of any ``kernels`` stands in for a new one.

        A process that is not kept, as that of a fold, need not disguise its anchors.
        """
        varying = [b for b in blocks.values() if b.spread > _LEAST_SPREAD * float(b.centre.norm())]
        centres, spreads = {b.name: b.centre for b in varying}, {b.name: b.spread for b in varying}
        rows = _standardised(blocks, centres, spreads, ids)
        if kernels:
            kernel = Kernel.mean_of(kernels, list(rows))
        else:
            few, families = slice(MAX_LABELS_FOR_KERNEL), [b.family or b.name for b in varying]
            kernel = most_evident_kernel(
                at(rows, few), [*families, _BLANK], targets[few], weight[few], least_noise
            )
        anchors = rows if len(ids) <= _MAX_ANCHORS else at(rows, torch.arange(_MAX_ANCHORS))
        if is_kept:
            anchors = disguised(anchors, [b.name for b in varying if b.hops and b.columns])
        given = exact if anchors is rows else partial(condition, anchors=anchors)
        names = [n for n in kernel.names if n == _BLANK or not blocks[n].is_transductive]
        labels = rows, targets, weight
        if names == kernel.names:
            inductive = None
        elif is_kept:
            inductive = given(kernel.on(names), *labels)
        else:  # It only weighs the members for other graphs, for which the anchors' labels suffice.
            inductive = exact(kernel.on(names), anchors, *(p[:_MAX_ANCHORS] for p in labels[1:]))
        return cls(centres, spreads, given(kernel, *labels), inductive)

    def predict(self, blocks: Mapping[str, FeatureBlock], nodes: Tensor) -> Moments:
        parts = (self.on(blocks, part)[1] for part in nodes.split(NODES_AT_ONCE))
        return self.on(blocks, nodes[:0])[0].predict_parts(parts)

    def on(self, blocks: Mapping[str, FeatureBlock], nodes: Tensor) -> tuple[Posterior, Blocks]:
        """The posterior that suits these ``blocks``, and what it reads of these ``nodes``."""
        has_all = all(name in blocks for name in self.centres)
        posterior = self.posterior if has_all or self.inductive is None else self.inductive
        return posterior, _standardised(blocks, self.centres, self.spreads, nodes)

    def shares(self) -> dict[str, float]:
        """Each block's share in the kernel."""
        kernel = self.posterior.kernel
        kernel = kernel.on([name for name in kernel.names if name != _BLANK])
        return dict(
            zip(kernel.names, (kernel.shares() / kernel.shares().sum()).tolist(), strict=True)
        )


def _standardised(
    blocks: Mapping[str, FeatureBlock], centres: Blocks, spreads: dict[str, float], nodes: Tensor
) -> Blocks:
    return {
        name: (blocks[name].values[nodes] - centre).div_(spreads[name])
        for name, centre in centres.items()
        if name in blocks
    } | {_BLANK: torch.zeros(len(nodes), 1, dtype=torch.float32)}
