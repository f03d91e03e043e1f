"""The state of a network's layers during one forward pass on other edges or weights."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

from dgl_bayes_gsl.weighing.mode import Weighing
from dgl_bayes_gsl.weighing.redirects import redirected

# Another thread must not put a layer back while this one runs it.
_lock = threading.RLock()


@contextmanager
def changed(changes: list[tuple[Any, str, Any]]) -> Iterator[None]:
    """Give each object's named attribute a value for a while."""
    with _lock, ExitStack() as stack:
        for owner, name, value in changes:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@contextmanager
def weighing(gnn: nn.Module, are_masks: bool = False) -> Iterator[Weighing]:
    """A ``Weighing`` that reaches the softmaxes of ``gnn`` too."""
    with _lock:
        layers, changes = list(gnn.modules()), list[tuple[Any, str, Any]]()
        for layer in layers:
            kind: type = type(layer)
            if (subclass := redirected(kind)) is not kind:
                changes.append((layer, "__class__", subclass))
            # DGL's layers would refuse a node whose edges all have weight 0.
            if vars(layer).get("_allow_zero_in_degree") is False:
                changes.append((layer, "_allow_zero_in_degree", True))
        with changed(changes), Weighing(are_masks) as mode:
            yield mode


@contextmanager
def without_caches(model: nn.Module) -> Iterator[None]:
    """DGL's and PyG's layers with ``cached=True`` would answer for the first graph they saw."""
    saved = []
    for state in map(vars, model.modules()):
        if flags := [name for name in ("cached", "_cached") if state.get(name) is True]:
            empty = {name: None for name in state if name.startswith("_cached_")}
            if empty:
                saved.append((state, {name: state[name] for name in (*flags, *empty)}))
                state.update(empty, **dict.fromkeys(flags, False))
    try:
        yield
    finally:
        for state, values in saved:
            state.update(values)
