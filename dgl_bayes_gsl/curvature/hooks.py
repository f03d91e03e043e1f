"""Hooks that change gradients in training are no part of a network's function."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class TensorHooks(TorchFunctionMode):
    """The gradient hooks that are registered within it run only while ``are_on``."""

    def __init__(self, are_on: bool) -> None:
        super().__init__()
        self.are_on = are_on

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is not Tensor.register_hook:
            return func(*args, **(kwargs or {}))
        tensor, hook = args
        return func(tensor, lambda gradient: hook(gradient) if self.are_on else None)


def backward_hooks(model: nn.Module) -> list[dict[int, Any]]:
    """The tables in which the model's layers keep theirs."""
    layers = model.modules()
    return [table for m in layers for table in (m._backward_hooks, m._backward_pre_hooks) if table]


def parameter_hooks(parameters: Iterable[Tensor]) -> list[dict[int, Any]]:
    return [parameter._backward_hooks for parameter in parameters if parameter._backward_hooks]


@contextmanager
def suspended(tables: list[dict[int, Any]]) -> Iterator[None]:
    """Empty these tables of hooks for a while."""
    contents = [dict(table) for table in tables]
    for table in tables:
        table.clear()
    try:
        yield
    finally:
        for table, content in zip(tables, contents, strict=True):
            table.update(content)
