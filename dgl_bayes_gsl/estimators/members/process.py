"""The Gaussian process as a member."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dgl_bayes_gsl.estimators.kinds import Kind
from dgl_bayes_gsl.estimators.problem import Model, Piece, Problem
from dgl_bayes_gsl.estimators.scene import Scene
from dgl_bayes_gsl.gp import views
from dgl_bayes_gsl.gp.kernel import Views
from dgl_bayes_gsl.gp.model import Process
from dgl_bayes_gsl.gp.posterior import Moments, Posterior

# With fewer labels, pairs of them that are neighbours would vouch for each other.
_LEAST_LABELS_FOR_VIEWS, _MAX_OUTPUTS_FOR_VIEWS = 300, 64


@dataclass(frozen=True)
class ProcessModel(Model):
    """Its ``targets``, at the fitted nodes ``ids``, are ``(numbers − average) / spread``.

    They are empty unless nearby labels are among its views.
    """

    process: Process
    average: Tensor
    spread: float
    ids: Tensor
    targets: Tensor
    view_options: views.ViewOptions

    def outputs(self, scene: Scene, kind: Kind) -> Tensor:
        return self.outputs_and_variance(scene, kind)[0]

    def outputs_and_variance(self, scene: Scene, kind: Kind) -> tuple[Tensor, Tensor]:
        posterior, rows = self.on(scene)
        moments = posterior.predict(rows)
        return self.as_outputs(moments, kind), self.variance(moments.variance)

    def on(self, scene: Scene) -> tuple[Posterior, Views]:
        named = _views(scene, self.ids, self.targets, self.view_options)
        rows = self.process.standardised(named, len(scene.order))
        return self.process.given(rows), rows

    def as_outputs(self, moments: Moments, kind: Kind) -> Tensor:
        raw = Moments(self.spread * moments.mean, self.variance(moments.variance))
        return kind.centred(kind.outputs_around(self.average, raw))

    def variance(self, latent: Tensor) -> Tensor:
        """Of a label's numbers, given that of the function."""
        return self.spread**2 * (latent + self.process.posterior.kernel.noise)

    def latent(self, variance: Tensor) -> Tensor:
        """The part of that ``variance`` which is no noise."""
        return (variance - self.spread**2 * self.process.posterior.kernel.noise).clamp(min=0)


def fit(problem: Problem, fold: Tensor | None) -> Piece:
    (scene, (ids, labels, weight), kind, _), average = problem, problem.average
    centred = kind.numbers(labels) - average
    spread = float((weight @ centred.square()).mean() / weight.sum()) ** 0.5 or 1.0
    targets, shown = centred / spread, torch.randperm(len(ids))
    if len(ids) < _LEAST_LABELS_FOR_VIEWS or kind.n_outputs > _MAX_OUTPUTS_FOR_VIEWS:
        shown = shown[:0]
    viewed = ids[shown], targets[shown], views.ViewOptions()
    process, findings = Process.fit(_views(scene, *viewed), ids, targets, weight)
    model = ProcessModel(process, average, spread, *viewed)
    held_out, portable = (model.as_outputs(moments, kind) for moments in findings[:2])
    variance = model.variance(findings.left_out.variance)
    return Piece(model, torch.arange(len(ids)), held_out, portable, variance, findings)


def _views(scene: Scene, ids: Tensor, targets: Tensor, options: views.ViewOptions) -> views.Named:
    yield from views.own_views(scene.own, options)
    if scene.graph.origin is not None:
        yield from views.neighbour_views(scene.graph, scene.own, options)
    if scene.coordinates is not None and scene.rows is not None:
        yield from views.position_views(scene.coordinates, options)
        if len(ids):
            places = (scene.rows[ids] >= 0).nonzero()[:, 0]
            yield from views.label_views(
                scene.graph, scene.rows[ids[places]], targets[places], places, options
            )
