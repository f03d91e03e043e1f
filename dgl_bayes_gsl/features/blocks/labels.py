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
from dgl_bayes_gsl.ops.rows import by_rows

if TYPE_CHECKING:
    from dgl_bayes_gsl.features.features import Features


class _Folds:
    """The labels that are present, with columns of their own for each fold."""

    def __init__(self, features: "Features", labels: KnownLabels) -> None:
        self._n_folds, self._places = (
            features.encoder.options.label_folds,
            features.places_of(labels),
        )
        self._n_labels = features.whole.n_labelled(labels)
        #: ``(nodes, folds · (C + 1))``: each label, and a 1 that counts it.
        self.state = _in_folds(self._places, labels.targets, self._n_folds)

    def means(self, sums: Tensor, n_nodes: int) -> Tensor:
        """From a linear function of ``state``, which has averaged over so many nodes."""
        # A mean of few labels is drawn towards 0.
        return _means(sums, self._places, self._n_folds, max(self._n_labels, 1) / n_nodes / 2)


@by_rows
def _in_folds(places: Tensor, targets: Tensor, n_folds: int) -> Tensor:
    state, own = torch.zeros(len(places), n_folds, targets.shape[1] + 1), places[places >= 0]
    state[places >= 0, own % n_folds] = F.pad(targets[own], (0, 1), value=1)
    return state.flatten(1)


@by_rows
def _means(sums: Tensor, places: Tensor, n_folds: int, shrinkage: float) -> Tensor:
    sums, is_labelled = sums.unflatten(1, (n_folds, -1)), places >= 0
    total = sums.sum(dim=1) * (1 - 1 / n_folds)
    # Subtracting the own fold would leave its rounding error, from which trees could read it.
    is_other = places[is_labelled, None] % n_folds != torch.arange(n_folds)
    total[is_labelled] = (sums[is_labelled] * is_other[:, :, None]).sum(dim=1)
    return total[:, :-1] / (total[:, -1:] + shrinkage)


def nearby_labels(features: "Features", labels: KnownLabels) -> Iterator[FeatureBlock]:
    walks, folds, options = features.walks, _Folds(features, labels), features.encoder.options
    state = features.at_all_nodes(folds.state)
    for hops in range(1, max(options.label_hops) + 1):
        if hops in options.label_hops and hops > 2:
            state = features.completed((labels.digest, hops), state)
        # The first steps never stay put, since neighbours may well differ from a node.
        state = walks.mean(state) if hops <= 2 else walks.lazy_mean(state)
        if hops in options.label_hops:
            values = folds.means(features.of_target(state), features.whole.graph.n_nodes)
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
