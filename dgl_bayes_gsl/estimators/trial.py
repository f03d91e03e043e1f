"""The members' held-out predictions, and the pools that they lead to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.estimators.fitted import Verdict
from dgl_bayes_gsl.estimators.kinds import Kind
from dgl_bayes_gsl.estimators.members import MEMBERS
from dgl_bayes_gsl.training.pooling import Pool

# A pool is fitted on at most this many outputs of each member.
_MAX_ENTRIES = 2**19
# From this many labels on, a pool's few numbers cannot flatter them, and one more is safe.
_MANY_LABELS, _N_FOLDS = 500, 4


class Trial(NamedTuple):
    """The members' outputs for every known label, the training labels first.

    Attributes:
        outputs: NaN where a member has seen the label.
        portable: The same on an unrelated graph, of the members that work there.
        variance: ``(n, 1)``, what the process expects of its errors.
        is_tried: Which labels every member has predicted.
        is_unlike: Whether those are unlike the nodes that are to be predicted.
        is_from_folds: Whether most are training labels, which fits on fewer labels predicted.
    """

    known: Labelled
    outputs: dict[str, Tensor]
    portable: dict[str, Tensor]
    variance: Tensor
    is_tried: Tensor
    base: Tensor
    is_unlike: bool = False
    is_from_folds: bool = True

    def verdict(self, outputs: dict[str, Tensor], names: Sequence[str], kind: Kind) -> Verdict:
        ids, labels, weight = self.known.where(self.is_tried)
        tried = {name: outputs[name][self.is_tried] for name in names if name in outputs}
        some = slice(None, None, 1 + len(ids) * kind.n_outputs // _MAX_ENTRIES)
        sample = {name: part[some] for name, part in tried.items()}
        refitted = [name for name in tried if MEMBERS[name].on_folds and MEMBERS[name].on_all]
        pool = Pool.fit(
            sample,
            self.base,
            lambda pooled: weight[some] * kind.losses(pooled, labels[some]),
            refitted if self.is_from_folds else [],
            self.is_unlike,
        )
        if sample and len(ids) >= _MANY_LABELS:
            pool = pool.tempered(
                sample, lambda pooled: weight[some] * kind.decision_losses(pooled, labels[some])
            )
        pooled = pool(tried).expand(len(ids), -1)
        return Verdict(pool, ids, labels, pooled, self.variance[self.is_tried])

    def blind_verdict(
        self, outputs: dict[str, Tensor], names: Sequence[str], kind: Kind
    ) -> Verdict:
        """The same pool, but each label is predicted by one that was fitted without it."""
        verdict, places = self.verdict(outputs, names, kind), self.is_tried.nonzero()[:, 0]
        if not verdict.pool.weights or not _N_FOLDS <= len(places) < _MANY_LABELS:
            return verdict
        pooled = verdict.outputs.clone()
        for fold in torch.randperm(len(places)).tensor_split(_N_FOLDS):
            rest = self._replace(is_tried=self.is_tried.index_fill(0, places[fold], False))
            pooled[fold] = rest.verdict(outputs, names, kind).pool(outputs)[places[fold]]
        return replace(verdict, outputs=pooled)
