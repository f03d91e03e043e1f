"""From a fit's out-of-fold predictions to its report."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from dgl_bayes_gsl.diagnostics import scores
from dgl_bayes_gsl.diagnostics.report import Estimate, Report
from dgl_bayes_gsl.diagnostics.scope import scopes
from dgl_bayes_gsl.ensemble.conformal import Conformal
from dgl_bayes_gsl.ensemble.ensemble import Predictions
from dgl_bayes_gsl.ensemble.fitting import Fitted
from dgl_bayes_gsl.ensemble.members.member import Edges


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
    scope, scope_by_relation = scopes(ensemble.reference, task)
    return Report(
        score_name=likelihood.metric,
        expected_score=_expected_score(fitted, predictions, decisions),
        graph_gain=_graph_gain(fitted),
        labels_unlike_rest=fitted.shift.is_present,
        scope=scope,
        n_held_out=len(held.labels),
        by_class=by_class,
        **scores.ranking(held.outputs, held.labels, likelihood),
        members=dict(ensemble.transductive.stack.weights),
        views=ensemble.reference.process.shares(),
        scope_by_relation=scope_by_relation,
    )


def _expected_score(fitted: Fitted, predictions: Predictions, decisions: Tensor) -> Estimate:
    """The held-out score, moved by how much surer the stack is at the unlabelled nodes.

    Labels are often chosen by class, and the last fit has more of them than a fold.
    """
    held, likelihood = predictions.calibrated.conformal, predictions.likelihood
    merits = held.importance.double()
    if len(held.labels) > 1:
        merits = likelihood.merits(decisions, held.labels, held.importance)
        if len(fitted.unlabelled):
            merits += likelihood.certainty(predictions.outputs[fitted.unlabelled]).mean()
            merits -= likelihood.certainty(held.outputs)
    return scores.expected(merits, held.importance, len(fitted.unlabelled), lowest=0)


def _graph_gain(fitted: Fitted) -> Estimate:
    """Between twins, or a better model on one side would pass for the graph's doing."""
    found, members = fitted.out_of_fold, fitted.members
    if found.task.features.graph.n_edges == 0:
        return Estimate(0.0, 0.0, 0.0)
    if len(found.ids) < 2:
        return scores.estimate(found.importance, found.importance, lowest=-1)

    def twins(edges: Edges, other: Edges) -> list[str]:
        own = {name: member for name, member in members.items() if member.edges == edges}
        return [
            n
            for n, m in own.items()
            if m.is_reference or replace(m, edges=other) in members.values()
        ]

    def merits(names: list[str]) -> Tensor:
        labels, likelihood = found.held_out.labels, found.task.likelihood
        held = Conformal(labels, found.stacked(names), found.variance.sqrt(), found.importance)
        decisions = held.decide(held.outputs, held.scale, likelihood)
        return likelihood.merits(decisions, labels, found.importance)

    gains = merits(twins("given", "none")) - merits(twins("none", "given"))
    return scores.estimate(gains, found.importance, lowest=-1)
