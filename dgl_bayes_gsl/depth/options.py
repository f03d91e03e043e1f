"""The options of a ``DepthGNN`` and the settings of its fit, which its docstrings explain."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from torch import Tensor, nn

from dgl_bayes_gsl.checks import check_choice, check_range
from dgl_bayes_gsl.data import N_ROLE_COLUMNS
from dgl_bayes_gsl.nn.encoder import PACE
from dgl_bayes_gsl.randomness import seeded
from dgl_bayes_gsl.training import options
from dgl_bayes_gsl.training.options import Count, NotNegative, Positive, Rate

KernelFunction = Callable[[Tensor, Tensor], Tensor]
LayerMaker = Callable[[int], nn.Module]

# Outside this range the Beta's reparameterised gradient loses its digits.
MIN_CONCENTRATION, MAX_CONCENTRATION = 0.05, 1e5
Concentration = Annotated[
    float, partial(check_range, low=MIN_CONCENTRATION, high=MAX_CONCENTRATION)
]


def _check_name(argument: str, name: object) -> None:
    if name is not None and not (isinstance(name, str) and name):
        raise ValueError(f"{argument} must be a string that is not empty, or None, not {name!r}.")


def _check_hop(argument: str, hop: object) -> None:
    if isinstance(hop, nn.Module):
        raise TypeError(
            f"{argument} must make a new layer for each hop, as in "
            f"lambda width: {type(hop).__name__}(width, width), and not be a layer itself."
        )
    if not callable(hop):
        check_choice(argument, hop, ["diffusion", "convolution"])


@dataclass(frozen=True, kw_only=True)
class ProcessOptions(options.Checked):
    """Of the sticks and the masks, in a ``DepthGNN`` or an ``AdaptiveDepth``."""

    truncation: Count
    alpha: Concentration = 2.0
    beta: Concentration = 1.0
    temperature: Positive
    beta_process: bool = True
    name: Annotated[str | None, _check_name] = None

    # The sticks' and the kernel's parameters are stored divided by this.
    pace: float = PACE
    min_concentration: float = MIN_CONCENTRATION
    max_concentration: float = MAX_CONCENTRATION


@dataclass(frozen=True, kw_only=True)
class Options(ProcessOptions, options.Options):
    hop: Annotated[str | LayerMaker, _check_hop]
    hidden: Count
    kernel: str | KernelFunction | None
    n_samples: Count
    prior_precision: NotNegative
    dropout: Rate = 0.7
    feature_noise: bool = True
    skip: bool

    # Unbounded, a kernel learns to put all its mass on a few edges. That switches the graph off
    # while π stays high, and π then says nothing about depth.
    max_gamma: float = 0.3
    max_degree: float = 4.0
    # Keeps rounding errors from passing for differences when all edges are alike.
    min_spread: float = 0.1
    # What a zero or negative kernel value counts as, against a largest value of 1.
    kernel_floor: float = 1e-6
    # Whether a second head's scores skip the hops.
    has_own_path: bool = False
    # Whether the features are followed by columns that describe degrees.
    reads_degrees: bool = False
    # Models of format 1 took edge weights in their own unit, against self-loops of weight 1.
    weighs_by_median: bool = True

    @property
    def described(self) -> dict[str, Any]:
        """A ``hop`` is often a lambda, so it is known by the layer that it makes."""
        if not callable(self.hop):
            return super().described
        with seeded(0, lends=True):
            parts = self.hop(self.hidden).modules()
        layers = [
            [
                type(part).__qualname__,
                *(f"{k}={v}" for k, v in vars(part).items() if type(v) is str),
            ]
            for part in parts
        ]
        return super().described | {"hop": {"code": layers[0][0], "layers": layers}}

    @property
    def n_inputs(self) -> int:
        return super().n_inputs + (N_ROLE_COLUMNS if self.reads_degrees and self.in_feats else 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kernel is not None and not callable(self.kernel):
            check_choice("kernel", self.kernel, ["rbf", "polynomial", "linear", "edge_weight"])


@dataclass(frozen=True, kw_only=True)
class Settings(options.Settings):
    epochs: Count = 300
    n_particles: Count
    val_every: Count
