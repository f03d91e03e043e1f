"""The Gaussian process as a member."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from dgl_bayes_gsl.ensemble.members.base import Reference, Task
from dgl_bayes_gsl.features.blocks import KnownLabels
from dgl_bayes_gsl.features.features import Features
from dgl_bayes_gsl.gp.model import GaussianProcess
from dgl_bayes_gsl.likelihoods import Checkable


@dataclass(frozen=True)
class ProcessModel(Reference):
    """Gaussian regression on ``(numbers − average) / spread``.

    Attributes:
        caution: A least-squares fit of flags would be twice too sure without this factor.
    """

    process: GaussianProcess
    average: Tensor
    spread: float
    labels: KnownLabels
    caution: float = 0.5

    @classmethod
    def fit(cls, task: Task) -> Self:
        blocks, (ids, _, weight) = task.features.blocks(task.known_labels), task.train
        kernels = [model.process.posterior.kernel for model in task.fold_models]
        labels = ids, task.targets, weight, task.likelihood.least_noise
        process = GaussianProcess.fit(blocks, *labels, kernels, is_kept=task.held_out is None)
        return cls(process, task.average, task.spread, task.known_labels)

    def predict(self, features: Features, nodes: Tensor, likelihood: Checkable) -> Tensor:
        return self.moments(features, nodes, likelihood)[0]

    def moments(
        self, features: Features, nodes: Tensor, likelihood: Checkable
    ) -> tuple[Tensor, Tensor]:
        mean, latent = self.process.predict(features.blocks(self.labels), nodes)
        variance = self.spread**2 * (latent + self.process.posterior.kernel.noise)
        slope = likelihood.slope(self.average, variance, self.caution)
        outputs = likelihood.outputs_for(self.average) + slope * (self.spread * mean)
        return likelihood.centred(outputs), variance

    def doubt(self, variance: Tensor, likelihood: Checkable) -> tuple[Tensor, Tensor]:
        latent = (variance - self.spread**2 * self.process.posterior.kernel.noise).clamp(min=0)
        return latent, likelihood.slope(self.average, variance, self.caution)
