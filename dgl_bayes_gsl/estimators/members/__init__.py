"""The models that an estimator pools. A new one takes a file and a line in ``MEMBERS``."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from torch import Tensor

from dgl_bayes_gsl.estimators.members import forest, learners, process, residual
from dgl_bayes_gsl.estimators.problem import Piece, Problem
from dgl_bayes_gsl.estimators.scene import Scene

#: Fits on all labels, or on those outside a fold.
Task = Callable[[Problem, Tensor | None], Piece]

# Beyond these many nodes, the costly members are left out unless they are asked for.
_LARGE, _HUGE = 100_000, 300_000
# A deep network wins only with this many labels.
_MANY_LABELS = 1000
# A forest's leaves hold a number for each output.
_MAX_OUTPUTS_FOR_TREES = 64


class Member(NamedTuple):
    """How to fit a member.

    Attributes:
        edges: The graph that it reads.
        on_all: Whether it is fitted on all labels.
        on_folds: Whether it is fitted without each fold, for want of a cheaper way to leave out.
        is_worthwhile: Whether it joins by default.
        trusts_edges: Whether it has no defence against false edges.
    """

    task: Task
    edges: Literal["given", "trusted", "none"]
    on_all: bool = True
    on_folds: bool = False
    is_worthwhile: Callable[[Problem], bool] = lambda _: True
    trusts_edges: bool = False

    def sees(self, scene: Scene) -> Scene:
        if self.edges == "trusted":
            assert scene.trusted is not None
            return scene._replace(graph=scene.trusted, coordinates=None)
        return scene if self.edges == "given" else scene.without_graph()


def _is_under(n_nodes: int, problem: Problem) -> bool:
    return problem.scene.graph.n_nodes <= n_nodes


def _suits_trees(problem: Problem) -> bool:
    return problem.kind.n_outputs <= _MAX_OUTPUTS_FOR_TREES and _is_under(_HUGE, problem)


def _suits_residual(problem: Problem) -> bool:
    return len(problem.train.ids) >= _MANY_LABELS and _is_under(_LARGE, problem)


def _suits_trusted_process(problem: Problem) -> bool:
    return not problem.scene.is_featureless and _is_under(_HUGE, problem)


MEMBERS = {
    "lag": Member(learners.fit_lag, "given", on_folds=True),
    "depth": Member(
        learners.fit_depth, "trusted", on_folds=True, is_worthwhile=partial(_is_under, _LARGE)
    ),
    "process": Member(process.fit, "given", trusts_edges=True),
    "trusted_process": Member(process.fit, "trusted", is_worthwhile=_suits_trusted_process),
    "trees": Member(forest.fit, "given", is_worthwhile=_suits_trees, trusts_edges=True),
    "residual": Member(
        residual.fit,
        "given",
        on_all=False,
        on_folds=True,
        is_worthwhile=_suits_residual,
        trusts_edges=True,
    ),
    "process_no_graph": Member(process.fit, "none"),
    "trees_no_graph": Member(forest.fit, "none", is_worthwhile=_suits_trees),
}


def default_members(problem: Problem) -> list[str]:
    # Without a graph those members would be twins of others, and without features know nothing.
    has_both = problem.scene.has_graph_and_features
    return [
        name
        for name, member in MEMBERS.items()
        if member.is_worthwhile(problem) and (has_both or member.edges != "none")
    ]
