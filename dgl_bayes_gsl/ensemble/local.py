"""Predictions for a few nodes, in time that depends on their neighbourhoods alone."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from dgl_bayes_gsl.data.graph_data import GraphData
from dgl_bayes_gsl.ensemble.ensemble import Predictions
from dgl_bayes_gsl.ensemble.members.base import Model, kind_of
from dgl_bayes_gsl.ensemble.members.member import Edges, reading
from dgl_bayes_gsl.features.excerpt import Excerpt
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.features.grown import Grown

# For each node that is asked, a part holds up to the limit of those within two hops, and is then
# filled up to the size.
_HOPS, _LIMIT, _SIZE = 2, 20_000, 300
# A part misses the additions beyond its edge, so the whole is predicted anew after this growth.
_MAX_GROWTH = 0.02


class PartPredictions(Predictions):
    """At the asked nodes of an excerpt, given the predictions for the ``whole`` input."""

    def __init__(self, whole: Predictions, excerpt: Excerpt) -> None:
        super().__init__(whole.ensemble, excerpt, whole.likelihood, excerpt.asked)
        self._whole = whole

    def _run(self, model: Model, edges: Edges, features: Features) -> tuple[Tensor, Tensor | None]:
        """An excerpt matches its blocks to the whole's. A network's outputs are matched here."""
        if kind_of(model).reads_blocks:
            return super()._run(model, edges, features)
        assert isinstance(features, Excerpt)
        own = model.predict(features, torch.arange(features.count), self.likelihood)
        return features.matched(own, self._whole._moments_of(model, edges)[0])[self.nodes], None


@dataclass(frozen=True)
class Growing:
    """The predictions for an input, and that input with what has been added to it since."""

    whole: Predictions
    grown: Grown

    @classmethod
    def of(cls, whole: Predictions) -> Self:
        features, learner = whole.features, whole.ensemble.graph_learner
        trusted = features.graph.where(features.graph.src[:0])
        if learner is not None and (features.has_columns or features.origins is not None):
            trusted = reading("trusted", features, learner).graph
        return cls(whole, features.shared(Grown, lambda: Grown.of(features, trusted)))

    def plus(self, added: GraphData) -> Self:
        learner, rows = self.whole.ensemble.graph_learner, added.target.columns
        partners = torch.zeros(len(rows), 0, dtype=torch.long)
        if learner is not None and len(rows):
            partners = learner.partners(self.whole.features, rows)
        grown, whole = self.grown.plus(added, partners), self.whole
        if grown.growth <= _MAX_GROWTH:
            return replace(self, grown=grown)
        return self.of(Predictions(whole.ensemble, grown.merged(), whole.likelihood))

    def at(self, nodes: Tensor) -> tuple[Predictions, Tensor]:
        """Predictions that include these nodes of the table to predict, and their rows there."""
        if self.grown.growth == 0 or not len(nodes):
            return self.whole, nodes
        nodes, rows = nodes.unique(return_inverse=True)
        near = self.grown.around(nodes, _HOPS, _SIZE * len(nodes), _LIMIT * len(nodes))
        ids, before, after = self.grown.cut(near)
        ascending, order = ids.sort()
        asked = order[torch.searchsorted(ascending, nodes)]
        excerpt = Excerpt.of(self.whole.features, ids, [before, after], asked)
        return PartPredictions(self.whole, excerpt), rows
