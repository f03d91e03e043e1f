"""The options of a learner and the settings of a fit, each checked by its annotation."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from functools import partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from dgl_bayes_gsl.checks import check_choice, check_count, check_positive, check_range
from dgl_bayes_gsl.data import N_ROLE_COLUMNS, is_graph, list_edges
from dgl_bayes_gsl.data.batches import Batching, Sampler, are_fanouts
from dgl_bayes_gsl.data.positions import REACH
from dgl_bayes_gsl.io.checkpoint import digest
from dgl_bayes_gsl.likelihoods import LIKELIHOODS
from dgl_bayes_gsl.randomness import seeded

Count = Annotated[int, check_count]
Whole = Annotated[int, partial(check_count, low=0)]
Positive = Annotated[float, check_positive]
NotNegative = Annotated[float, partial(check_range, low=0)]
Rate = Annotated[float, partial(check_range, low=0, high=0.9999)]


def one_of(*choices: str) -> Callable[[str, object], None]:
    return partial(check_choice, choices=choices)


@dataclass(frozen=True, kw_only=True)
class Checked:
    """Arguments of a call. ``chosen`` names those that were not left at their defaults.

    A default that may change is None in the signature, so that its value never passes for it.
    """

    chosen: frozenset[str] = frozenset()

    @classmethod
    def of(cls, function: Callable[..., Any], arguments: dict[str, Any], **defaults: Any) -> Self:
        """From the ``arguments`` of ``function``, with ``defaults`` for those left at None."""
        unset = {name: p.default for name, p in inspect.signature(function).parameters.items()}
        given = {f.name: _plain(arguments[f.name]) for f in fields(cls) if f.name in unset}
        given = {name: v for name, v in given.items() if not (v is None and unset[name] is None)}
        chosen = (name for name, v in given.items() if not (_is_plain(v) and v == unset[name]))
        return cls(chosen=frozenset(chosen), **defaults | given)

    def __post_init__(self) -> None:
        for field in fields(self):
            for check in getattr(field.type, "__metadata__", ()):
                check(field.name, getattr(self, field.name))

    @property
    def values(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "chosen"}

    @property
    def unchosen(self) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if name not in self.chosen}

    @property
    def described(self) -> dict[str, Any]:
        """The values as plain data, by which a checkpoint knows its call."""
        return {name: _describe(name, value) for name, value in self.values.items()}


@dataclass(frozen=True, kw_only=True)
class Options(Checked):
    """Of any learner. A field that is no argument is a constant on which predictions depend."""

    #: For each constant that older states lack, the value that they were fitted with.
    earlier: ClassVar[dict[str, Any]] = {
        "is_cross_validated": False,
        "position_reach": 4,
        "surveyed_newcomers": 4096,
        "reads_own_weight": False,
    }

    in_feats: Whole
    n_classes: int
    likelihood: Annotated[str, partial(check_choice, choices=LIKELIHOODS)] = "classification"

    # Whether a graph's own weights stand in for a missing ``edge_weight``.
    reads_own_weight: bool = True
    # The eigenvectors that stand in for features where there are none.
    position_width: int = 128
    position_reach: int = REACH
    # Whether calibration uses the ridge baseline and allows for added nodes, unlike format 1.
    is_guided: bool = True
    # Whether retrained copies then check a calibration that the baseline does not bear out.
    is_cross_validated: bool = True
    # Added nodes bring edges, so doubt falls as this power of the graph's growth, up to twofold.
    growth_power: float = 0.25
    # The most that their outputs are multiplied by: a new kind of node must still stand out.
    max_newcomers_factor: float = 1.75
    # This many may be unsure by chance.
    few_newcomers: int = 3
    # The factor is estimated from at most this many.
    surveyed_newcomers: int = 4096

    @classmethod
    def of(cls, function: Callable[..., Any], arguments: dict[str, Any], **defaults: Any) -> Self:
        name = arguments["likelihood"] or "classification"
        check_choice("likelihood", name, LIKELIHOODS)
        suited = {
            k: v for k, v in LIKELIHOODS[name].defaults.items() if k in cls.__dataclass_fields__
        }
        return super().of(function, arguments, **defaults | suited)

    @property
    def n_inputs(self) -> int:
        """The width of the features that the network gets."""
        return self.in_feats or self.position_width + N_ROLE_COLUMNS

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_classes", self.n_classes, LIKELIHOODS[self.likelihood].min_outputs)

    @property
    def has_own_code(self) -> bool:
        """Whether a part is the user's, and so may draw from torch's global generator."""
        return any(map(is_code, self.values.values()))

    def seeded(self, seed: int = 0) -> AbstractContextManager[None]:
        """A context in which all parts of the model draw from ``seed``."""
        return seeded(seed, lends=self.has_own_code)

    @property
    def fixed_likelihood(self) -> str | None:
        """What a fit uses whatever the shape of its labels, unless that is to decide."""
        by_shape = self.likelihood in ("classification", "multilabel")
        return None if by_shape and "likelihood" not in self.chosen else self.likelihood


@dataclass(frozen=True, kw_only=True)
class Settings(Checked):
    """Of any fit. Epochs count from 1."""

    epochs: Count
    lr: Positive
    consistency: NotNegative
    calibrate: bool
    distributed: bool
    sampler: Sampler | None = None
    batch_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        is_batched = self.batching.size is not None
        if self.distributed and not (is_batched and torch.distributed.is_initialized()):
            raise ValueError("distributed=True needs a sampler, and init_process_group before it.")

    @property
    def batching(self) -> Batching:
        return Batching(self.sampler, self.batch_size)

    def lr_at(self, epoch: int) -> float:
        """It falls to 0 over the last 30 % of the epochs."""
        return self.lr * min(1, (self.epochs + 1 - epoch) / self.epochs / 0.3)


def is_code(value: Any) -> bool:
    """Whether this is a function, class or module of the user's, which no file holds."""
    return callable(value) and not is_graph(value)


def _plain(value: Any) -> Any:
    # A size is often computed, as in ``labels.max() + 1``.
    return value.item() if isinstance(value, np.generic | Tensor) and value.ndim == 0 else value


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, int | float | str)


def _describe(name: str, value: Any) -> Any:
    if name == "sampler" and value is not None:
        fanouts = list(value) if are_fanouts(value) else getattr(value, "fanouts", None)
        kind = "fan-outs" if are_fanouts(value) else type(value).__qualname__
        return {"kind": kind, "fanouts": fanouts, "replace": getattr(value, "replace", None)}
    if isinstance(value, nn.Module):
        layers = [type(layer).__qualname__ for layer in value.modules()]
        shapes = [list(weight.shape) for weight in value.parameters()]
        return {"code": layers[0], "layers": layers, "shapes": shapes}
    if is_code(value):
        return {"code": getattr(value, "__qualname__", type(value).__qualname__)}
    if is_graph(value):
        edges = list_edges(value, None)
        return {"edges": digest([edges.src, edges.dst])}
    return value
