"""Lead a network's calls of the libraries' softmaxes, and of ``dgl.reverse``, to weighted ones.

Neither library offers a hook there, and neither may be patched for everyone. So for one forward
pass, a layer that calls one takes a subclass whose methods know another function by that name.
"""

import functools
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from torch import Tensor

from dgl_bayes_gsl.weighing.mode import ACTIVE


@functools.cache
def redirected(layer: type) -> type:
    """A subclass whose calls heed the active ``Weighing``, or ``layer`` if it makes none.

    Each base that calls one gets a subclass of its own, so that ``super()`` finds that too.
    """
    bases = [_with_copies(base) for base in layer.__mro__]
    changed = [new for new, old in zip(bases, layer.__mro__, strict=True) if new is not old]
    if not changed or changed == bases[:1]:
        return bases[0]
    return _named_like(layer, tuple(dict.fromkeys([bases[0], *changed])), {})


@functools.cache
def _with_copies(owner: type) -> type:
    methods = {name: _copy(f) for name, f in vars(owner).items() if isinstance(f, FunctionType)}
    copies = {name: method for name, method in methods.items() if method is not None}
    return _named_like(owner, (owner,), copies) if copies else owner


def _named_like(model: type, bases: tuple[type, ...], methods: dict[str, Any]) -> type:
    return type(model.__name__, bases, {"__module__": model.__module__, **methods})


def _copy(method: FunctionType) -> FunctionType | None:
    """The same code among other global names, if it names such a function."""
    used = {n: method.__globals__[n] for n in method.__code__.co_names if n in method.__globals__}
    by_module = any(name in method.__code__.co_names for _, name in _REDIRECTS)
    names = {
        name: _substitute(value)
        for name, value in used.items()
        if _key(value) in _REDIRECTS or (by_module and _is_library(value))
    }
    if not names:
        return None
    code, scope = method.__code__, method.__globals__ | names
    copy = FunctionType(code, scope, method.__name__, method.__defaults__, method.__closure__)
    copy.__kwdefaults__ = method.__kwdefaults__
    return copy


def _substitute(value: Any) -> Any:
    if _is_library(value):
        return _Library(value)
    return functools.partial(_REDIRECTS[_key(value)], value) if _key(value) in _REDIRECTS else value


class _Library:
    """Stands for a module, as in ``dgl.ops.edge_softmax``."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return _substitute(getattr(self._module, name))


def _key(value: Any) -> tuple[str, str] | None:
    is_function = isinstance(value, FunctionType)
    return (value.__module__.partition(".")[0], value.__name__) if is_function else None


def _is_library(value: Any) -> bool:
    name = value.__name__.partition(".")[0] if isinstance(value, ModuleType) else None
    return any(name == library for library, _ in _REDIRECTS)


def _of_dgl(stock: Callable[..., Any], graph: Any, logits: Any, *rest: Any, **named: Any) -> Any:
    is_whole = not rest and named.keys() <= {"norm_by"} and isinstance(logits, Tensor)
    if is_whole and hasattr(graph, "softmax"):
        return graph.softmax(logits, **named)
    return stock(graph, logits, *rest, **named)


def _reverse(stock: Callable[..., Any], g: Any, *rest: Any, **named: Any) -> Any:
    return g.reverse(*rest, **named) if hasattr(g, "softmax") else stock(g, *rest, **named)


def _of_pyg(stock: Callable[..., Any], *args: Any, **named: Any) -> Any:
    weighing = ACTIVE.get()
    return weighing.softmax(stock, *args, **named) if weighing else stock(*args, **named)


_REDIRECTS: dict[Any, Any] = {
    ("dgl", "edge_softmax"): _of_dgl,
    ("dgl", "reverse"): _reverse,
    ("torch_geometric", "softmax"): _of_pyg,
}
