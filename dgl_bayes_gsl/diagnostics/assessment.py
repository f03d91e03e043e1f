"""From a fit's out-of-fold predictions to its report."""

import math
from collections import Counter
from dataclasses import replace
from itertools import compress, permutations
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgl_bayes_gsl.data.graph_data import GraphData
from dgl_bayes_gsl.data.labels import LabelEncoder
from dgl_bayes_gsl.data.nodes import Nodes
from dgl_bayes_gsl.diagnostics import scores
from dgl_bayes_gsl.diagnostics.doubtful import doubtful_labels
from dgl_bayes_gsl.diagnostics.edges import can_judge_edges, suspicious_edges
from dgl_bayes_gsl.diagnostics.expected import expected_score
from dgl_bayes_gsl.diagnostics.importance import column_losses, relation_losses
from dgl_bayes_gsl.diagnostics.phrases import number
from dgl_bayes_gsl.diagnostics.report import Estimate, Report
from dgl_bayes_gsl.diagnostics.scope import scopes
from dgl_bayes_gsl.ensemble.conformal import Conformal
from dgl_bayes_gsl.ensemble.ensemble import Ensemble, Predictions
from dgl_bayes_gsl.ensemble.fitting import Fitted
from dgl_bayes_gsl.ensemble.problem import Problem
from dgl_bayes_gsl.features.read_as import read_as
from dgl_bayes_gsl.likelihoods import Classes, Values

_N_CHECKED = 10
# Odds of 20 to 1 against a class, or an error of three standard deviations.
_LEAST_DOUBT = 3


def assess(
    fitted: Fitted,
    predictions: Predictions,
    problem: Problem,
) -> Report:
    """``predictions`` are on the input of the fit."""
    data, encoder = problem.data, problem.label_encoder
    ensemble, names, likelihood = fitted.ensemble, encoder.names.tolist(), encoder.likelihood
    held = ensemble.transductive.conformal
    decisions = held.decide(held.outputs, held.scale, likelihood)
    by_class, reliability, confusion = {}, [], []
    if len(held.labels) > 1:
        by_class = dict(
            zip(names, likelihood.scores_by_output(decisions, held.labels).tolist(), strict=True)
        )
        reliability = scores.reliability(held, decisions, likelihood)
    if isinstance(likelihood, Classes):
        pairs = Counter(zip(held.labels.tolist(), decisions.tolist(), strict=True))
        confusion = [(names[true], names[guess], n) for (true, guess), n in sorted(pairs.items())]
    ranking = scores.ranking(held, likelihood)
    if "rare_class" in ranking:
        ranking["rare_class"] = names[ranking["rare_class"]]
    scope, scope_by_relation = scopes(fitted.ablation)
    return Report(
        score_name=likelihood.metric,
        expected_score=expected_score(fitted, predictions, decisions),
        graph_gain=_graph_gain(fitted),
        labels_unlike_rest=not fitted.is_representative and not predictions.features.is_dated,
        scope=scope,
        n_held_out=len(held.labels),
        by_class=by_class,
        **ranking,
        members=dict(ensemble.transductive.stack.weights),
        views=ensemble.reference.process.shares(),
        scope_by_relation=scope_by_relation,
        read_as=read_as(problem.schema, problem.features.encoder),
        left_out=fitted.left_out,
        n_unused_labels=problem.n_unused_labels,
        column_losses=column_losses(fitted.ablation),
        relation_losses=relation_losses(fitted.ablation),
        reliability=reliability,
        confusion=confusion,
        labels_to_check=_labels_to_check(ensemble, encoder, data.target.nodes),
        edges_to_check=_edges_to_check(predictions, data),
    )


def _labels_to_check(ensemble: Ensemble, encoder: LabelEncoder, nodes: Nodes) -> list[Any]:
    found = doubtful_labels(ensemble, encoder, Nodes(nodes.count, nodes.keys), _N_CHECKED)

    def text(label: Any) -> str:
        is_value = isinstance(encoder.likelihood, Values)
        if not isinstance(label, list):
            return number(label) if is_value else str(label)
        if is_value:
            return "; ".join(
                f"{name} {number(v)}" for name, v in zip(encoder.names, label, strict=True)
            )
        return ", ".join(map(str, compress(encoder.names, label))) or "none"

    given, suggested, doubt = (np.asarray(part).tolist() for part in found[1:])
    rows = zip(map(str, found.ids), map(text, given), map(text, suggested), strict=True)
    return list(compress(rows, (figure > _LEAST_DOUBT for figure in doubt)))


def _edges_to_check(predictions: Predictions, data: GraphData) -> list[Any]:
    if not (can_judge_edges(predictions) and data.edges.n_edges):
        return []
    # An undirected edge may be listed in both directions.
    _, *parts = suspicious_edges(predictions, data, 2 * _N_CHECKED)
    edges: dict[frozenset, tuple] = {}
    for src, dst, trust in zip(*(part.tolist() for part in parts), strict=True):
        edges.setdefault(frozenset([src, dst]), (str(src), str(dst), trust))
    return [*edges.values()][:_N_CHECKED]


def _graph_gain(fitted: Fitted) -> Estimate:
    """Between twins, or a better model on one side would pass for the graph's doing."""
    found, members = fitted.out_of_fold, fitted.members
    if not found.task.features.has_edges:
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
