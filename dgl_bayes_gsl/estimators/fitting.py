"""An estimator's fit: the members, their held-out predictions, the pools and the report."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Labelled, Targets
from dgl_bayes_gsl.estimators import scores
from dgl_bayes_gsl.estimators.fitted import Fitted, Opinions, Verdict
from dgl_bayes_gsl.estimators.kinds import Kind
from dgl_bayes_gsl.estimators.members import MEMBERS, default_members
from dgl_bayes_gsl.estimators.members.learners import LearnerModel
from dgl_bayes_gsl.estimators.mistakes import with_mistakes_lightened
from dgl_bayes_gsl.estimators.problem import Piece, Problem
from dgl_bayes_gsl.estimators.report import Report
from dgl_bayes_gsl.estimators.scene import Scene
from dgl_bayes_gsl.estimators.tasks import fit_members, own_state
from dgl_bayes_gsl.estimators.trial import Trial
from dgl_bayes_gsl.estimators.unlike import Unlikeness, unlikeness
from dgl_bayes_gsl.estimators.warn import warn

# Validation labels replace held-out training labels that are unlike the rest, given this many.
_ENOUGH_VALIDATION = 30


class Outcome(NamedTuple):
    """The last three are not kept. Benchmarks pool them anew, to see what each member adds."""

    fitted: Fitted
    report: Report
    opinions: Opinions
    trial: Trial
    voters: list[str]


def fit(
    scene: Scene,
    targets: Targets,
    kind: Kind,
    label_names: list[str],
    members: Sequence[str] | None,
    seed: int,
    n_jobs: int | None,
    progress: bool,
) -> Outcome:
    problem = Problem(scene, targets.train, kind)
    chosen = default_members(problem) if members is None else list(members)
    # The process, with and without the graph, is cheap and serves the answers even without a vote.
    aides = ["process", "process_no_graph"][: 1 + scene.has_graph_and_features]
    with own_state(seed):
        folds = problem.folds()
        problem = problem._replace(train=with_mistakes_lightened(problem))
    names = list(dict.fromkeys(chosen + aides))
    pieces, problem = fit_members(problem, names, folds, seed, n_jobs, progress)
    voters = [name for name in chosen if name in pieces]
    if not voters:
        raise RuntimeError("Every member failed. The warnings say why.")
    with own_state(seed):  # The members are judged by the labels as they were given.
        return _conclude(
            problem._replace(train=targets.train), targets, pieces, voters, label_names
        )


def _conclude(
    problem: Problem,
    targets: Targets,
    pieces: dict[str, list[Piece]],
    voters: list[str],
    label_names: list[str],
) -> Outcome:
    scene, kind = problem.scene, problem.kind
    models = {name: [p.model for p in found if p.model] for name, found in pieces.items()}
    lag = problem.lag
    assert isinstance(lag, LearnerModel | None)
    if lag is not None:  # Even if its folds failed, others read the edges that it trusts.
        models["lag"] = [lag]
    opinions = Opinions(models, lag, scene, kind)
    trial = _trial(problem, targets.validation, pieces, voters, opinions)
    everyone = torch.arange(targets.n_nodes)
    others = everyone[~torch.isin(everyone, trial.known.ids)]

    unlike = unlikeness(scene, targets.train.ids, others)
    if any(unlike) and _can_stand_in(targets.validation, scene, others):
        is_validation = torch.arange(len(trial.is_tried)) >= len(targets.train.ids)
        trial, unlike = trial._replace(is_tried=is_validation), Unlikeness(False, False)
    from_folds = trial.is_tried[: len(targets.train.ids)]
    trial = trial._replace(is_from_folds=bool(2 * from_folds.sum() > trial.is_tried.sum()))
    if unlike.in_graph:
        # Members that take the edges on trust do well on the labels, and only there.
        voters = [name for name in voters if not MEMBERS[name].trusts_edges] or voters
    if any(unlike):
        trial = trial._replace(is_unlike=True)
        where = "place in the graph" if unlike.in_graph else "features"
        warn(
            f"The labelled nodes are unlike the rest in their {where}, so the expected score and "
            "the coverage of sets and intervals are not to be trusted. Label some nodes at random."
        )

    verdict = trial.blind_verdict(trial.outputs, voters, kind)
    carried = [name for name in voters if name in trial.portable] or ["process"]
    portable = trial.blind_verdict(trial.portable, carried, kind)
    needed = {"process", "lag", *verdict.pool.weights, *portable.pool.weights}
    kept = {name: found for name, found in models.items() if name in needed}
    second = _second_opinions(trial, verdict, voters, kind)
    fitted = Fitted(kept, verdict, portable, trial.known, second)

    findings = pieces["process"][0].findings
    assert findings is not None
    report = Report(
        score_name=kind.score_name,
        expected_score=scores.expected(kind, verdict, opinions.pooled(verdict.pool)[others]),
        graph_gain=scores.gain(kind, *_with_and_without_graph(trial, scene, kind)),
        labels_unlike_rest=any(unlike),
        scope=findings.scope,
        n_held_out=len(verdict.ids),
        **scores.by_class(kind, verdict, label_names),
        members=dict(verdict.pool.weights),
        views=findings.shares,
    )
    return Outcome(fitted, report, opinions, trial, voters)


def _trial(
    problem: Problem,
    validation: Labelled | None,
    pieces: dict[str, list[Piece]],
    voters: list[str],
    opinions: Opinions,
) -> Trial:
    scene, train, kind, _ = problem
    outputs, portable = {}, {}
    for name, found in pieces.items():
        outputs[name] = torch.full((len(train.ids), kind.n_outputs), torch.nan).float()
        for piece in found:
            outputs[name][piece.places] = piece.held_out
        if found[0].portable is not None:
            portable[name] = found[0].portable
    is_tried = kind.can_spare(train.labels)
    for name in voters:
        is_tried &= ~outputs[name][:, 0].isnan()
    if scene.is_featureless:  # The other members know a node by its position.
        portable = {"process": portable["process"]} | {n: outputs[n] for n in {"trees"} & {*voters}}
    else:
        portable = outputs | portable
    known, variance = train, pieces["process"][0].variance
    assert variance is not None
    if validation is not None:
        ids, elsewhere = validation.ids, opinions.on(scene._replace(coordinates=None))
        known = Labelled(*map(torch.cat, zip(train, validation, strict=True)))
        outputs = {name: torch.cat([part, opinions[name][ids]]) for name, part in outputs.items()}
        portable = {
            name: torch.cat([part, (elsewhere if name == "process" else opinions)[name][ids]])
            for name, part in portable.items()
        }
        variance = torch.cat([variance, opinions.variance[ids]])
        is_tried = torch.cat([is_tried, torch.ones_like(ids, dtype=torch.bool)])
    return Trial(known, outputs, portable, variance, is_tried, kind.outputs_for(problem.average))


def _can_stand_in(validation: Labelled | None, scene: Scene, others: Tensor) -> bool:
    if validation is None or len(validation.ids) < _ENOUGH_VALIDATION:
        return False
    return not any(unlikeness(scene, validation.ids, others))


def _second_opinions(trial: Trial, verdict: Verdict, voters: list[str], kind: Kind) -> Tensor:
    """Outside the folds, those of the members that leave every label out."""
    complete = [name for name in voters if not trial.outputs[name].isnan().any()] or ["process"]
    pool = verdict.pool
    if not trial.is_tried.all():
        pool = trial.verdict(trial.outputs, complete, kind).pool
    return pool(trial.outputs).index_put((trial.is_tried,), verdict.outputs)


def _with_and_without_graph(trial: Trial, scene: Scene, kind: Kind) -> tuple[Verdict, Verdict]:
    """Of the same models, or a better model on one side would pass for the graph's doing."""
    twins = [name for name in trial.outputs if f"{name}_no_graph" in trial.outputs]
    with_graph = trial.verdict(trial.outputs, twins or ["process"], kind)
    if scene.graph.n_edges == 0:
        return with_graph, with_graph
    return with_graph, trial.verdict(trial.outputs, [f"{name}_no_graph" for name in twins], kind)
