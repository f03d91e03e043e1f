"""Fit the members on the folds and on all labels: in parallel, and under one progress bar."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from joblib import Parallel, delayed
from torch import Tensor
from tqdm.auto import tqdm

from dgl_bayes_gsl.ensemble.folds import Fold, share_labels_evenly
from dgl_bayes_gsl.ensemble.members import Member
from dgl_bayes_gsl.ensemble.members.base import GraphLearner, Model, Task
from dgl_bayes_gsl.ensemble.members.member import Predicted
from dgl_bayes_gsl.ensemble.modes import default_modes
from dgl_bayes_gsl.warn import warn

#: The failures that a member's data explain. Any other is a bug, and is raised.
_FAILURES = FloatingPointError, torch.linalg.LinAlgError, MemoryError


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
        """Fit those of the first ``count`` folds that these members still lack."""
        numbers = range(len(self.folds))[:count]
        jobs = [(name, k) for k in numbers for name in names if k not in self.predicted[name]]
        for (name, _), model in self._run(jobs):
            self._fold_models[name].append(model)

    def fit_all_labels(self) -> None:
        for (name, _), model in self._run([(name, len(self.folds)) for name in self.members]):
            self.models[name] = model

    def learn_graph(self) -> None:
        """Fit the graph learner to all labels, before the members that read its graph."""
        jobs = [(name, len(self.folds)) for name, m in self.members.items() if m.learns_graph]
        self._bar.total += len(jobs)
        for (name, k), model in self._run(jobs, predicts=False):
            assert isinstance(model, GraphLearner)
            self.task, self.models[name] = replace(self.task, graph_learner=model), model
            del self.predicted[name][k]

    def drop(self, name: str) -> None:
        """The members on the edges that a graph learner trusts go with it."""
        member = self.members.pop(name)
        self._bar.update(len(self.folds) + 1 - len(self.predicted[name]))
        for other in [
            n for n, m in self.members.items() if member.learns_graph and m.edges == "trusted"
        ]:
            self.drop(other)

    def _run(
        self, jobs: list[tuple[str, int]], predicts: bool = True
    ) -> list[tuple[tuple[str, int], Model]]:
        jobs, done = [job for job in jobs if job[0] in self.members], []
        tasks = ((self.members[name], *self._task_of(name, k)) for name, k in jobs)
        calls = (delayed(_attempt)(m, task, ids if predicts else ids[:0]) for m, task, ids in tasks)
        failures: dict[str, Exception] = {}
        for (name, k), result in zip(jobs, self._parallel(calls), strict=True):
            if isinstance(result, Exception):
                failures[name] = result
            else:
                self.predicted[name][k] = result[1]
                done.append(((name, k), result[0]))
                self._bar.update()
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


def _attempt(member: Member, task: Task, nodes: Tensor) -> tuple[Model, Predicted] | Exception:
    try:
        with default_modes(), warnings.catch_warnings():
            # A member that learns nothing just earns no weight.
            warnings.filterwarnings("ignore", "The fit is degenerate")
            model = member.fit(task)
            predicted = member.predict(model, task, nodes)
        if not predicted.outputs.isfinite().all():
            raise FloatingPointError("Its predictions are not finite.")
    except _FAILURES as error:
        return error
    return model, predicted
