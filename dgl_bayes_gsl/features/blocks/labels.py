"""The means of nearby labels, to which a labelled node's own label never adds.

The labels are dealt into folds. A labelled node sees those outside its fold, and any other node
sees each label at the same share.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_bayes_gsl.features.blocks.base import FeatureBlock, KnownLabels
from dgl_bayes_gsl.features.blocks.edges import name_of, paths_of, relations_in
from dgl_bayes_gsl.features.steps import mean_along
from dgl_bayes_gsl.nn.hop import hop

if TYPE_CHECKING:
    from dgl_bayes_gsl.features.features import Features


class _Folds:
    """The labels that are present, with columns of their own for each fold."""

    def __init__(self, features: "Features", labels: KnownLabels) -> None:
        self._n_folds, self._count = features.encoder.options.label_folds, features.count
        self._ids, places = features.labelled(labels)
        self._folds, self._n_labels = places % self._n_folds, features.whole.n_labelled(labels)
        state = torch.zeros(self._count, self._n_folds, labels.targets.shape[1] + 1)
        state[self._ids, self._folds] = F.pad(labels.targets[places], (0, 1), value=1)
        #: ``(nodes, folds · (C + 1))``: each label, and a 1 that counts it.
        self.state = state.flatten(1)

    def means(self, sums: Tensor, n_nodes: int) -> Tensor:
        """From a linear function of ``state``, which has averaged over so many nodes."""
        sums = sums[: self._count].unflatten(1, (self._n_folds, -1))
        total = sums.sum(dim=1) * (1 - 1 / self._n_folds)
        # Subtracting the own fold would leave its rounding error, from which trees could read it.
        is_other = self._folds[:, None] != torch.arange(self._n_folds)
        total[self._ids] = (sums[self._ids] * is_other[:, :, None]).sum(dim=1)
        # A mean of few labels is drawn towards 0.
        return total[:, :-1] / (total[:, -1:] + max(self._n_labels, 1) / n_nodes / 2)


def nearby_labels(features: "Features", labels: KnownLabels) -> Iterator[FeatureBlock]:
    graph, folds, options = features.graph, _Folds(features, labels), features.encoder.options
    walk, lazy_walk = features.walk("right"), features.walk("right", is_lazy=True)
    state = F.pad(folds.state, (0, 0, 0, graph.n_nodes - features.count))
    for hops in range(1, max(options.label_hops) + 1):
        if hops in options.label_hops and hops > 2:
            state = features.completed((labels.digest, hops), state)
        # The first steps never stay put, since neighbours may well differ from a node.
        state = hop(walk if hops <= 2 else lazy_walk, state)
        if hops in options.label_hops:
            values = folds.means(state, features.whole.graph.n_nodes)
            yield FeatureBlock(f"labels within {hops}", values, "labels", hops=hops)


def labels_along_paths(features: "Features", labels: KnownLabels) -> Iterator[FeatureBlock]:
    paths = [path for path in paths_of(features) if path[0].source.name == path[-1].target.name]
    folds, reach = _Folds(features, labels), features.encoder.options.directed_hops

    def block(name: str, sums: Tensor, relations: tuple[str, ...]) -> FeatureBlock:
        values = folds.means(sums, features.whole.count)
        return FeatureBlock(name, values, "labels along paths", (), relations, len(relations))

    for path in paths:
        first, relations = path[0].of_later_rows(), relations_in(path)
        sums = mean_along([first, *path[1:]], folds.state)
        yield block(f"labels {name_of(path)}", sums, relations)
        if len(path) == 1:  # As from a paper to all that it builds on.
            state = folds.state
            for _ in range(reach - 1):
                state = folds.state + first.causal.mean(state)
            state = features.completed((labels.digest, name_of(path)), state)
            sums = mean_along([first], state) / reach
            yield block(f"labels far {name_of(path)}", sums, relations * reach)
