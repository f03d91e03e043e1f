"""The settings of a ``DepthGNN``, checked. Its docstring explains them."""

from dataclasses import dataclass

from dgl_bayes_gsl.depth.kernels import KERNELS, KernelFunction
from dgl_bayes_gsl.depth.sticks import MAX_CONCENTRATION, MIN_CONCENTRATION
from dgl_bayes_gsl.graph.inputs import check_choice, check_count, check_positive, check_range


@dataclass(frozen=True)
class Options:
    in_feats: int
    n_classes: int
    truncation: int
    hop: str
    hidden: int
    alpha: float
    beta: float
    temperature: float
    kernel: str | KernelFunction | None
    n_samples: int
    prior_precision: float
    dropout: float
    feature_noise: bool
    beta_process: bool
    skip: bool
    multilabel: bool | None

    def __post_init__(self) -> None:
        check_count("in_feats", self.in_feats)
        check_count("n_classes", self.n_classes, low=1 if self.multilabel else 2)
        check_count("truncation", self.truncation)
        check_choice("hop", self.hop, ["diffusion", "convolution"])
        check_count("hidden", self.hidden)
        check_range("alpha", self.alpha, MIN_CONCENTRATION, MAX_CONCENTRATION)
        check_range("beta", self.beta, MIN_CONCENTRATION, MAX_CONCENTRATION)
        check_positive("temperature", self.temperature)
        if self.kernel is not None and not callable(self.kernel):
            check_choice("kernel", self.kernel, list(KERNELS))
        check_count("n_samples", self.n_samples)
        check_range("prior_precision", self.prior_precision, 0)
        check_range("dropout", self.dropout, 0, 1)
        if self.dropout == 1:
            raise ValueError("dropout must be below 1, or no hidden unit is left.")
