"""Fit the members on the folds and on all labels: in parallel, and under one progress bar."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from joblib import Parallel, delayed
from torch import Tensor
from tqdm.auto import tqdm

from dgl_bayes_gsl.ensemble.folds import Fold, share_labels_evenly
from dgl_bayes_gsl.ensemble.members import Member
from dgl_bayes_gsl.ensemble.members.base import GraphLearner, Model, Task
from dgl_bayes_gsl.ensemble.members.member import Predicted
from dgl_bayes_gsl.ensemble.modes import default_modes
from dgl_bayes_gsl.ensemble.workers import one_thread
from dgl_bayes_gsl.warn import warn

#: The failures that a member's data explain. Any other is a bug, and is raised.
_FAILURES = FloatingPointError, torch.linalg.LinAlgError, MemoryError


class _Job(NamedTuple):
    """A member and some folds. The number after the last fold's stands for all labels."""

    name: str
    folds: range


class CrossFitting:
    """The members' models, and their predictions of labels that they have not seen.

    Attributes:
        network_weight: The training labels' weights for the members that read no blocks.
        members: Those that have neither failed nor been dropped.
        models: For each member, that of all training labels.
        predicted: For each member, the folds in order and then any validation labels.
    """

    def __init__(
        self,
        task: Task,
        members: dict[str, Member],
        folds: list[Fold],
        validation_ids: Tensor,
        parallel: Parallel,
        bar: tqdm,
    ) -> None:
        self.task, self.members, self.folds = task, dict(members), folds
        (self.reference,) = (name for name, member in members.items() if member.is_reference)
        self.network_weight = task.train.weight
        self.models: dict[str, Model] = {}
        self.predicted: dict[str, dict[int, Predicted]] = {name: {} for name in members}
        self._fold_models: dict[str, list[Model]] = {name: [] for name in members}
        self._validation_ids, self._parallel, self._bar = validation_ids, parallel, bar
        bar.reset(len(members) * (len(folds) + 1))

    def fit_folds(self, names: Iterable[str], count: int | None = None) -> None:
        """Fit those of the first ``count`` folds that these members still lack.

        A member that fits several folds at once goes further.
        """
        jobs = []
        for name in (name for name in names if name in self.members):
            if any(model is self.task.graph_learner for model in self._fold_models[name]):
                # It was trained while the graph still moved, so it only serves for the first lap.
                self._fold_models[name], self.predicted[name] = [], {}
                self._bar.total += 1
            size = self.members[name].model.folds_at_once(self.task)
            lacking = range(len(self.predicted[name]), len(self.folds))
            wanted = range(lacking.start, len(self.folds[:count]), size)
            jobs += [_Job(name, range(k, min(k + size, lacking.stop))) for k in wanted]
        for name, model in self._run(jobs):
            self._fold_models[name].append(model)

    def fit_all_labels(self) -> None:
        """Without folds, the graph learner has yet to come before the members on its graph."""
        last = range(len(self.folds), len(self.folds) + 1)
        for is_late in (False, True):
            names = [n for n, m in self.members.items() if (m.edges == "trusted") == is_late]
            self.models.update(self._run([_Job(name, last) for name in names]))

    def drop(self, name: str) -> None:
        """The members on the edges that a graph learner trusts go with it."""
        member = self.members.pop(name)
        self._bar.update(len(self.folds) + 1 - len(self.predicted[name]))
        for other in [
            n for n, m in self.members.items() if member.learns_graph and m.edges == "trusted"
        ]:
            self.drop(other)

    def _run(self, jobs: list[_Job]) -> list[tuple[str, Model]]:
        # The long jobs start first, so that no worker is left with one at the end.
        jobs = sorted(jobs, key=lambda job: not self.members[job.name].model.is_costly)
        calls = (
            delayed(_attempt)(self.members[name], [self._task_of(name, k) for k in folds])
            for name, folds in jobs
        )
        done, failures = [], {}
        for (name, folds), result in zip(jobs, self._parallel([*calls]), strict=True):
            if isinstance(result, Exception):
                failures[name] = result
                continue
            for k, (model, predicted) in zip(folds, result, strict=True):
                self.predicted[name][k] = predicted
                done.append((name, model))
                if isinstance(model, GraphLearner) and self.task.graph_learner is None:
                    self.task, self.models[name] = replace(self.task, graph_learner=model), model
            self._bar.update(len(folds))
        for name, error in failures.items():
            if name == self.reference:  # Every answer needs it.
                raise error
            warn(f"The member {name!r} failed and is left out. {error!r}")
            if name in self.members:
                self.drop(name)
        return done

    def _task_of(self, name: str, k: int) -> tuple[Task, Tensor]:
        """With the nodes to predict. Labels are shuffled alike for all members."""
        task, is_fold = self.task, k < len(self.folds)
        if not self.members[name].model.reads_blocks:
            task = replace(task, train=task.train._replace(weight=self.network_weight))
        places = self.folds[k].train if is_fold else torch.arange(len(task.train.ids))
        generator = torch.Generator().manual_seed(task.seed + k)
        train = task.train.where(places[torch.randperm(len(places), generator=generator)])
        changes: dict[str, Any] = {"train": train, "seed": task.seed + k}
        if is_fold:
            held_out = self.task.train.where(self.folds[k].test)
            return replace(task, held_out=held_out, **changes), held_out.ids
        if share_labels_evenly(self.folds, len(places)):
            changes["fold_models"] = self._fold_models[name]
        return replace(task, **changes), self._validation_ids


def _attempt(
    member: Member, work: list[tuple[Task, Tensor]]
) -> list[tuple[Model, Predicted]] | Exception:
    """``work`` has the tasks, each with the nodes to predict."""
    try:
        with default_modes(), one_thread():
            # A member that learns nothing just earns no weight.
            warnings.filterwarnings("ignore", "The fit is degenerate")
            models = zip(member.fit([task for task, _ in work]), work, strict=True)
            results = [(model, member.predict(model, *part)) for model, part in models]
        if not all(predicted.outputs.isfinite().all() for _, predicted in results):
            raise FloatingPointError("Its predictions are not finite.")
    except _FAILURES as error:
        return error
    return results
