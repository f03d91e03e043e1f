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


@effectful(type="scope")
def _in_scope(name: str) -> str:
    """``autoname.scope`` renames sample sites and inner scopes, but no parameter."""
    return name


def site_name(owner: str | None, name: str) -> str:
    """The name of a site or a plate of the module called ``owner``, as ``scope`` would form it."""
    return name if owner is None else f"{owner}/{name}"


def emit_params(module: nn.Module, prefix: str) -> None:
    """Emit a ``param`` site for each trainable parameter, which is how ``SVI`` finds them.

    Pyro's optimisers look a parameter's name up in the global store. ``pyro.module`` would keep
    the first entry of a name there, so that a later model of that name would never train.
    """
    store = pyro.get_param_store()
    for name, parameter in module.named_parameters(_in_scope(prefix)):
        if not parameter.requires_grad:
            continue
        if store.param_name(parameter) is None:
            if name in store:
                del store[name]
            store[name] = parameter
        # SVI optimises ``site.unconstrained()``. On a view, that attribute stays off the
        # parameter, which could not be pickled with it.
        view = parameter.view_as(parameter)
        view.unconstrained = weakref.ref(parameter)  # type: ignore[attr-defined]
        _param_site(name, view, name=name)


def factor(name: str, log_factor: Tensor) -> None:
    """``pyro.factor`` that lets NaN through to the loss, where the cause can be named."""
    unit = Unit(log_factor, validate_args=False)
    pyro.sample(name, unit, obs=unit.sample(), infer={"is_auxiliary": True})
