"""A fitted estimator: its members, their pools, and held-out predictions behind its answers."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.estimators.kinds import Kind
from dgl_bayes_gsl.estimators.members import MEMBERS
from dgl_bayes_gsl.estimators.members.learners import LearnerModel
from dgl_bayes_gsl.estimators.members.process import ProcessModel
from dgl_bayes_gsl.estimators.problem import Model
from dgl_bayes_gsl.estimators.scene import Scene
from dgl_bayes_gsl.training.pooling import Pool


@dataclass(frozen=True)
class Verdict:
    """A pool, and what it predicts for labels that its members had not seen.

    Attributes:
        ids: Those labels' nodes.
        variance: ``(n, 1)``, what the process expected of their errors.
    """

    pool: Pool
    ids: Tensor
    labels: Tensor
    outputs: Tensor
    variance: Tensor


@dataclass(frozen=True)
class Fitted:
    """All that predictions and answers need.

    Attributes:
        models: Of the members that have a weight, of the process, and of ``LAG`` for its graph.
        verdict: For the fitted graph, also once it has grown.
        portable: For any other graph.
        known: Every label, with ``second_opinions``: outputs from the other labels if possible.
    """

    models: dict[str, list[Model]]
    verdict: Verdict
    portable: Verdict
    known: Labelled
    second_opinions: Tensor
    # The draws behind a classifier's uncertainty.
    n_draws: int = 32
    # Choosing what to label is quadratic in the nodes that it compares, so it takes them in groups.
    group_size: int = 2000
    picks_per_group: int = 200

    @property
    def lag(self) -> LearnerModel | None:
        (lag,) = self.models.get("lag", [None])
        assert isinstance(lag, LearnerModel | None)
        return lag

    @property
    def process(self) -> ProcessModel:
        (process,) = self.models["process"]
        assert isinstance(process, ProcessModel)
        return process


class Opinions(dict[str, Tensor]):
    """The members' outputs on one scene. A member runs when it is first asked."""

    def __init__(
        self, models: dict[str, list[Model]], lag: LearnerModel | None, scene: Scene, kind: Kind
    ) -> None:
        super().__init__()
        self._models, self._lag, self.scene, self._kind = models, lag, scene, kind
        self._variance: Tensor | None = None

    def __missing__(self, name: str) -> Tensor:
        member, models = MEMBERS[name], self._models[name]
        if member.edges == "trusted" and self.scene.trusted is None and self._lag is not None:
            self.scene = self.scene._replace(trusted=self._lag.trusted(self.scene))
        if name == "process" and isinstance(models[0], ProcessModel):
            self[name], self._variance = models[0].outputs_and_variance(self.scene, self._kind)
        else:
            outputs = [model.outputs(member.sees(self.scene), self._kind) for model in models]
            self[name] = torch.stack(outputs).mean(dim=0)
        return self[name]

    @property
    def variance(self) -> Tensor:
        """``(N, 1)``, of a node's label as numbers, by the process."""
        self["process"]
        assert self._variance is not None
        return self._variance

    def on(self, scene: Scene) -> "Opinions":
        return Opinions(self._models, self._lag, scene, self._kind)

    def pooled(self, pool: Pool) -> Tensor:
        outputs = pool(self).expand(len(self.scene.order), -1)
        if not outputs.isfinite().all():
            raise FloatingPointError("The predictions are not finite: feat is far from the fit's.")
        return outputs
