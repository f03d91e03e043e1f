"""Fit the members: in parallel, under one progress bar, and dropping any that fails."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from joblib import Parallel, delayed
from torch import Tensor
from tqdm.auto import tqdm

from dgl_bayes_gsl.estimators.members import MEMBERS
from dgl_bayes_gsl.estimators.members.learners import LearnerModel
from dgl_bayes_gsl.estimators.problem import Piece, Problem
from dgl_bayes_gsl.estimators.warn import warn
from dgl_bayes_gsl.ops.noise import seeded

#: A member's name, and the number of the fold that it leaves out, if any.
_Job = tuple[str, int | None]


@contextmanager
def own_state(seed: int) -> Iterator[None]:
    """Compute alike whatever the caller's generator, defaults and modes are, and restore them."""
    # A device's context slows every operation, so it is entered only if it must be.
    on_cpu = nullcontext() if torch.empty(0).is_cpu else torch.device("cpu")
    no_autocast = torch.autocast("cpu", enabled=False)
    with seeded(seed), torch.inference_mode(False), torch.no_grad(), no_autocast, on_cpu:
        dtype = torch.get_default_dtype()
        try:
            torch.set_default_dtype(torch.float32)
            yield
        finally:
            torch.set_default_dtype(dtype)


def fit_members(
    problem: Problem,
    names: list[str],
    folds: list[Tensor],
    seed: int,
    n_jobs: int | None,
    progress: bool,
) -> tuple[dict[str, list[Piece]], Problem]:
    """Each member's pieces, and ``problem`` with the edges that ``LAG`` trusts, if it has one."""
    early, late = _stages(names, len(folds))
    pieces: dict[str, list[Piece]] = {}
    failures: dict[str, Exception] = {
        name: ValueError("It needs a label that can be held out.")
        for name in names
        if not (MEMBERS[name].on_all or folds)
    }

    def run(stage: list[_Job]) -> None:
        calls = (delayed(_attempt)(job, problem, folds, seed) for job in stage)
        for (name, _), result in zip(stage, parallel(calls), strict=True):
            if isinstance(result, Exception):
                failures[name] = result
            else:
                pieces.setdefault(name, []).append(result)
            bar.update()

    with (
        tqdm(desc="Members", total=len(early + late), disable=not progress) as bar,
        Parallel(n_jobs, return_as="generator") as parallel,
    ):
        run(early)
        if "process" in failures:  # Its variance and left-out predictions serve every answer.
            raise failures["process"]
        if "lag" in failures:
            failures |= {name: failures["lag"] for name, _ in late}
            bar.update(len(late))
        elif "lag" in pieces and isinstance(lag := pieces["lag"][0].model, LearnerModel):
            with own_state(seed):
                scene = problem.scene._replace(trusted=lag.trusted(problem.scene))
            problem = problem._replace(scene=scene, lag=lag)
            run(late)
    for name, error in failures.items():
        warn(f"The member {name!r} failed and is left out. {error!r}")
    return {name: found for name, found in pieces.items() if name not in failures}, problem


def _stages(names: list[str], n_folds: int) -> tuple[list[_Job], list[_Job]]:
    """The jobs that can start at once, and those that wait for the ``LAG`` of all labels."""
    jobs: list[_Job] = [(name, None) for name in names if MEMBERS[name].on_all]
    jobs += [(name, k) for name in names if MEMBERS[name].on_folds for k in range(n_folds)]
    late = [
        (name, k)
        for name, k in jobs
        if MEMBERS[name].edges == "trusted" or (name == "lag" and k is not None)
    ]
    if late and "lag" not in names:
        jobs.insert(0, ("lag", None))
    return [job for job in jobs if job not in late], late


def _seed_of(seed: int, name: str, fold: int | None) -> int:
    """It depends neither on the other members nor on the process that runs the task."""
    return seed + 1000 * sum(name.encode()) + (0 if fold is None else fold + 1)


def _attempt(job: _Job, problem: Problem, folds: list[Tensor], seed: int) -> Piece | Exception:
    name, k = job
    member, fold = MEMBERS[name], None if k is None else folds[k]
    try:
        with own_state(_seed_of(seed, name, k)), warnings.catch_warnings():
            # A member that learns nothing just earns no weight.
            warnings.filterwarnings("ignore", "The fit is degenerate")
            piece = member.task(problem._replace(scene=member.sees(problem.scene)), fold)
        if not piece.held_out.isfinite().all():
            raise FloatingPointError("Its predictions are not finite.")
    except Exception as error:
        return error
    return piece
