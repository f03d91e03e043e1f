"""An ensemble's fit, from the choice of members to the calibrated stacks."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, cast

import torch
from torch import Tensor
from tqdm.auto import tqdm

from dgl_bayes_gsl.data import Labelled, Targets
from dgl_bayes_gsl.ensemble.ablation import Ablation
from dgl_bayes_gsl.ensemble.calibrated import CalibratedStack
from dgl_bayes_gsl.ensemble.cross_fitting import CrossFitting
from dgl_bayes_gsl.ensemble.drift import Drift
from dgl_bayes_gsl.ensemble.ensemble import Ensemble, FittedMember
from dgl_bayes_gsl.ensemble.fallback import Fallback
from dgl_bayes_gsl.ensemble.folds import Plan
from dgl_bayes_gsl.ensemble.label_noise import reweighted
from dgl_bayes_gsl.ensemble.members import MEMBERS, Member
from dgl_bayes_gsl.ensemble.members.base import GraphLearner, Model, Reference, Task
from dgl_bayes_gsl.ensemble.members.member import moments
from dgl_bayes_gsl.ensemble.out_of_fold import OutOfFold
from dgl_bayes_gsl.ensemble.shift import Shift
from dgl_bayes_gsl.ensemble.workers import workers
from dgl_bayes_gsl.gp.posterior import NODES_AT_ONCE
from dgl_bayes_gsl.likelihoods import Classes

# The members are compared after so many folds.
_LAPS = 1, 3


class Fitted(NamedTuple):
    """An ensemble, and what a report is made from.

    Attributes:
        members: All that were fitted to the end, of which the ``voters`` could earn a weight.
        models: Theirs, of which the ensemble keeps only those that it needs.
        unlabelled: The nodes that the report is about.
        left_out: The members that would have joined, had the graph been in memory.
    """

    ensemble: Ensemble
    out_of_fold: OutOfFold
    members: dict[str, Member]
    models: dict[str, Model]
    voters: list[str]
    plan: Plan
    shift: Shift
    unlabelled: Tensor
    ablation: Ablation
    left_out: list[str]

    @property
    def is_representative(self) -> bool:
        """Whether the held-out labels can pass for a random sample of the unlabelled nodes."""
        return not self.shift.is_present and self.plan.kind in ("random", "given")


def fit_ensemble(
    task: Task,
    targets: Targets,
    chosen: dict[str, Member] | None,
    plan: Plan,
    n_jobs: int | None,
    progress: bool,
) -> Fitted:
    """``chosen`` is None for all members that suit the task."""
    validation = task.train.where(slice(0)) if targets.validation is None else targets.validation
    folds, known, unlabelled = plan.folds, targets.known(), targets.unlabelled()
    shift, plan = _shift(task, plan, validation, unlabelled)
    chosen = {name: m for name, m in MEMBERS.items() if m.suits(task)} if chosen is None else chosen
    is_in_memory = task.features.is_in_memory
    left_out = [name for name, m in chosen.items() if m.needs_whole_graph and not is_in_memory]
    chosen = {name: member for name, member in chosen.items() if name not in left_out}
    # Members that take the edges on trust do well on such labels, and only there. By partition
    # none can judge the edges in their place.
    is_wary = shift.in_graph and is_in_memory
    voters = [name for name, m in chosen.items() if not (is_wary and m.trusts_edges)] or [*chosen]

    with (
        tqdm(desc="Members", disable=not progress) as bar,
        workers(n_jobs, shares_memory=not is_in_memory) as parallel,
    ):
        run = CrossFitting(task, _with_helpers(chosen, task), folds, validation.ids, parallel, bar)
        _weigh_down_wrong_labels(run, known)
        _race(run, lambda count: OutOfFold.of(run, task, known, shift.importance, count), voters)
        run.fit_all_labels()
    if not (voters := [name for name in voters if name in run.members]):
        raise RuntimeError("Every member failed. The warnings say why.")

    found = OutOfFold.of(run, task, known, shift.importance, len(folds) + 1)
    found = _without_credit_for_more_labels(found, run.models[run.reference], unlabelled)
    ablation = Ablation(cast(Reference, run.models[run.reference]), task)
    ensemble = _stacked(run, found, voters, known, Drift.fit(ablation))
    parts = run.members, run.models, voters, plan, shift, unlabelled, ablation, left_out
    return Fitted(ensemble, found, *parts)


def _shift(task: Task, plan: Plan, validation: Labelled, unlabelled: Tensor) -> tuple[Shift, Plan]:
    """That of the training or the validation labels, whichever are worth more, and their plan."""
    parts = [(task.train.ids, plan), (validation.ids, Plan([], "given"))]
    shifts = [
        Shift.between(task.features, ids, unlabelled, own, task.seed)
        for ids, own in parts
        if len(ids)
    ]
    covered = torch.tensor([1 - shift.uncovered for shift in shifts]).clamp(min=1e-6)
    weights = [
        s.importance * share / covered.max() for s, share in zip(shifts, covered, strict=True)
    ]
    leading = int(torch.stack([weight.sum() for weight in weights]).argmax())
    plan = plan._replace(kind="given") if leading and plan.kind != "period" else plan
    return shifts[leading]._replace(importance=torch.cat(weights)), plan


def _with_helpers(chosen: dict[str, Member], task: Task) -> dict[str, Member]:
    """The members, and those that the answers or other members need, even without a vote."""
    for name, member in chosen.items():
        if task.features.is_dated and not member.respects_time:
            raise ValueError(f"The member {name!r} reads the whole graph, so it cannot take time.")
    reference = next(member for member in MEMBERS.values() if member.is_reference)
    twin = replace(reference, edges="none")  # It shows what the graph adds.
    needs_graph = any(member.edges == "trusted" for member in chosen.values())
    return chosen | {
        name: member
        for name, member in MEMBERS.items()
        if member == reference
        or (member == twin and twin.suits(task))
        or (member.learns_graph and needs_graph)
    }


def _weigh_down_wrong_labels(run: CrossFitting, known: Labelled) -> None:
    """The members that are cheap and robust go first, and judge the labels for the networks."""
    task, judges = (
        run.task,
        [n for n, m in run.members.items() if m.edges == "given" and not m.model.is_costly],
    )
    run.fit_folds(judges)
    has_networks = not all(member.model.reads_blocks for member in run.members.values())
    if isinstance(task.likelihood, Classes) and run.folds and has_networks:
        found = OutOfFold.of(run, task, known, torch.ones(len(known.ids)), len(run.folds))
        logits = _at(
            found.places,
            found.stack(judges)(found.outputs).expand(len(found.ids), -1),
            len(task.train.ids),
        )
        run.network_weight = reweighted(task.train, logits, task.base).weight


def _race(run: CrossFitting, so_far: Callable[[int], OutOfFold], voters: list[str]) -> None:
    """Fit more and more folds, and drop each costly member as soon as it clearly loses.

    If that is the graph learner, the members on its edges go with it.
    """
    for count in (*_LAPS, None):
        # The first fold's graph learner has yet to make the graph that some members read.
        is_ready = run.task.graph_learner is not None
        run.fit_folds(
            [n for n, m in run.members.items() if is_ready or m.edges != "trusted"], count
        )
        costly = [name for name, member in run.members.items() if member.model.is_costly]
        if costly and count is not None and count < len(run.folds):
            for name in so_far(count).losers(voters):
                if name in costly and name in run.members:
                    run.drop(name)


def _without_credit_for_more_labels(
    found: OutOfFold, reference: Model, unlabelled: Tensor
) -> OutOfFold:
    """The reference is surer on all labels than on a fold's, but the stack errs hardly less."""
    if not (len(found.ids) and len(unlabelled)):
        return found
    some = unlabelled[:: 1 + len(unlabelled) // NODES_AT_ONCE]
    _, variance = moments(reference, found.task.features, some, found.task.likelihood)
    assert variance is not None
    return replace(
        found, variance=found.variance * (variance.median() / found.variance.median()).clamp(max=1)
    )


def _stacked(
    run: CrossFitting, found: OutOfFold, voters: list[str], known: Labelled, drift: Drift
) -> Ensemble:
    transductive = inductive = CalibratedStack.fit(found, voters)
    if any(
        found.inductive.get(name) is None or not found.inductive[name].equal(found.outputs[name])
        for name in voters
    ):
        carried = [name for name in voters if name in found.inductive] or [run.reference]
        inductive = CalibratedStack.fit(found, carried, is_inductive=True)
    graph_free = [name for name, member in run.members.items() if member.edges == "none"]
    fallback = Fallback.fit(found, graph_free, transductive.conformal, drift)
    needed = {
        run.reference,
        *transductive.stack.weights,
        *inductive.stack.weights,
        *fallback.stack.weights,
    }
    members = {
        name: FittedMember(run.models[name], run.members[name].edges)
        for name in run.members
        if name in needed
    }
    for name, model in run.models.items():
        if isinstance(model, GraphLearner):  # Even without a weight, it says which edges to trust.
            members[name] = FittedMember(model, "given")
    held_out, count = transductive.conformal, len(known.ids)
    outputs, scale = (_at(found.places, part, count) for part in (held_out.outputs, held_out.scale))
    return Ensemble(members, transductive, inductive, known, outputs, scale, fallback)


def _at(places: Tensor, values: Tensor, count: int) -> Tensor:
    """``count`` rows, with ``values`` at ``places`` and NaN elsewhere."""
    return values.new_full((count, values.shape[1]), torch.nan).index_copy(0, places, values)
