"""Pyro sites that its own primitives do not quite give."""

import weakref
from typing import Any

import pyro
from pyro.distributions import Unit
from pyro.poutine.runtime import effectful
from torch import Tensor, nn


@effectful(type="param")
def _param_site(name: str, value: Tensor, **_: Any) -> Tensor:
    return value


def emit_params(module: nn.Module, prefix: str) -> None:
    """Emit a ``param`` site for each trainable parameter, which is how ``SVI`` finds them.

    ``pyro.module`` would put them in the global store, where a second model of the same name
    never trains and entries outlive their model.
    """
    for name, parameter in module.named_parameters(prefix):
        if parameter.requires_grad:
            # SVI optimises ``site.unconstrained()``. On a view, that attribute stays off the
            # parameter, which could not be pickled with it.
            view = parameter.view_as(parameter)
            view.unconstrained = weakref.ref(parameter)  # type: ignore[attr-defined]
            _param_site(name, view, name=name)


def factor(name: str, log_factor: Tensor) -> None:
    """``pyro.factor`` that lets NaN through to the loss, where the cause can be named."""
    unit = Unit(log_factor, validate_args=False)
    pyro.sample(name, unit, obs=unit.sample(), infer={"is_auxiliary": True})
