"""From a fit's out-of-fold predictions to its report."""

import math
from dataclasses import replace
from itertools import permutations
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.diagnostics import scores
from dgl_bayes_gsl.diagnostics.expected import expected_score
from dgl_bayes_gsl.diagnostics.report import Estimate, Report
from dgl_bayes_gsl.diagnostics.scope import scopes
from dgl_bayes_gsl.ensemble.conformal import Conformal
from dgl_bayes_gsl.ensemble.ensemble import Predictions
from dgl_bayes_gsl.ensemble.fitting import Fitted


def assess(fitted: Fitted, predictions: Predictions, names: list[Any]) -> Report:
    """``predictions`` are on the input of the fit, and ``names`` are the classes or targets."""
    ensemble, task = fitted.ensemble, fitted.out_of_fold.task
    likelihood, held = task.likelihood, ensemble.transductive.conformal
    decisions = held.decide(held.outputs, held.scale, likelihood)
    by_class = {}
    if len(held.labels) > 1:
        by_class = dict(
            zip(names, likelihood.scores_by_output(decisions, held.labels).tolist(), strict=True)
        )
    ranking = scores.ranking(held, likelihood)
    if "rare_class" in ranking:
        ranking["rare_class"] = names[ranking["rare_class"]]
    scope, scope_by_relation = scopes(ensemble.reference, task)
    return Report(
        score_name=likelihood.metric,
        expected_score=expected_score(fitted, predictions, decisions),
        graph_gain=_graph_gain(fitted),
        labels_unlike_rest=not fitted.is_representative and not task.features.is_dated,
        scope=scope,
        n_held_out=len(held.labels),
        by_class=by_class,
        **ranking,
        members=dict(ensemble.transductive.stack.weights),
        views=ensemble.reference.process.shares(),
        scope_by_relation=scope_by_relation,
    )


def _graph_gain(fitted: Fitted) -> Estimate:
    """Between twins, or a better model on one side would pass for the graph's doing."""
    found, members = fitted.out_of_fold, fitted.members
    if found.task.features.graph.n_edges == 0:
        return Estimate(0.0, 0.0, 0.0)
    if len(found.ids) < 2:
        return Estimate(math.nan, -1.0, 1.0)

    def twins(edges: Any, other: Any) -> list[str]:
        own = {name: member for name, member in members.items() if member.edges == edges}
        return [
            n
            for n, m in own.items()
            if m.is_reference or replace(m, edges=other) in members.values()
        ]

    labels, likelihood = found.held_out.labels, found.task.likelihood
    sides = [found.stacked(twins(*edges)) for edges in permutations(("given", "none"))]
    if (rare := scores.rare_outputs(labels, likelihood)) is not None:
        first, second = (likelihood.predict(outputs)[:, rare] for outputs in sides)
        return scores.gain_in_average_precision(
            first, second, likelihood.as_numbers(labels)[:, rare]
        )

    def merits(outputs: Tensor) -> Tensor:
        held = Conformal(labels, outputs, found.variance.sqrt(), found.worth)
        decisions = held.decide(outputs, held.scale, likelihood)
        return likelihood.merits(decisions, labels, torch.ones(len(labels)))

    return scores.estimate(merits(sides[0]) - merits(sides[1]), lowest=-1)
