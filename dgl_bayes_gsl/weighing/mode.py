"""Edge weights for code that knows of none.

PyG's layers, and networks in plain torch, reduce over edges by scattering along an index that comes
from the ``edge_index``. ``Weighing`` follows which edge each entry of such an index stands for,
through slices, masks and added self-loops, and counts that edge by its weight in every scatter.
Degrees, sums, means and softmaxes are all scatters, so no layer needs a rule of its own.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from dgl_bayes_gsl.weighing.counted import Counted, by_row, shortfall

#: The ``Weighing`` that this thread is within.
ACTIVE: ContextVar["Weighing | None"] = ContextVar("weighing", default=None)

# An edge that the network adds has number 0 or, in DGL's ``add_self_loop``, 1. Both weigh 1.
_N_ADDED = 2
_JOINS = {"cat", "concat", "concatenate", "hstack", "stack", "vstack"}
# These rearrange the entries of their first argument.
_MOVES = {
    *("__getitem__", "index_select", "masked_select", "narrow", "select", "flip", "roll"),
    *("chunk", "split", "unbind", "expand", "expand_as", "repeat", "repeat_interleave"),
    *("flatten", "reshape", "squeeze", "unsqueeze", "view", "view_as"),
    *("T", "mT", "permute", "t", "transpose"),
}
_CASTS = {"clone", "contiguous", "double", "float", "to", "type", "type_as"}


class Weighing(TorchFunctionMode):
    """Within it, reductions count each edge that it ``follows`` by its weight.

    Args:
        are_masks: Whether the weights are chances that the edges are there.
    """

    def __init__(self, are_masks: bool = False) -> None:
        super().__init__()
        self.are_masks = are_masks
        self._table: Tensor | None = None
        # For each index, the number of each entry's edge in the table.
        self._numbers, self._degrees = WeakIdKeyDictionary(), WeakIdKeyDictionary()

    def __enter__(self) -> Self:
        self._token = ACTIVE.set(self)
        return super().__enter__()

    def __exit__(self, *details: Any) -> None:
        super().__exit__(*details)
        ACTIVE.reset(self._token)

    def number(self, weight: Tensor) -> Tensor:
        """Numbers for edges of these weights, by which ``weight_of`` finds them again."""
        known = weight.new_ones(_N_ADDED) if self._table is None else self._table
        self._table = torch.cat([known, weight.flatten()])
        return torch.arange(len(known), len(self._table), device=weight.device)

    def weight_of(self, numbers: Tensor) -> Tensor:
        assert self._table is not None
        return self._table.index_select(0, numbers.flatten()).view(numbers.shape)

    def follows(self, ends: Tensor, numbers: Tensor) -> Tensor:
        """An alias of the ``(2, E)`` or ``(E,)`` ends of the edges with these ``numbers``."""
        alias = ends.detach()
        self._numbers[alias] = numbers.expand_as(ends)
        return alias

    def as_degrees(self, degrees: Tensor) -> Tensor:
        """Mark weighted degrees, which layers guard against 0 as if they were whole numbers."""
        self._degrees[degrees] = True
        return degrees

    def softmax(
        self,
        stock: Callable[..., Tensor],
        src: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        num_nodes: int | None = None,
        dim: int = 0,
    ) -> Tensor:
        """In place of PyG's ``stock`` softmax, whose guard against overflow knows no weights."""
        if index is None or index not in self._numbers or len(index) == 0:
            return stock(src, index, ptr, num_nodes, dim)
        n_nodes = int(index.max()) + 1 if num_nodes is None else num_nodes
        ends, weight = index.detach(), self._weight_at(index).expand(len(index))
        del self._numbers[ends]  # Its scatters have their weights already.
        edges = Counted(ends, weight, n_nodes, self.are_masks)
        if dim % src.ndim == 0:
            return edges.softmax(src)
        return edges.softmax(src.transpose(0, dim)).transpose(0, dim)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        name = getattr(func.__self__, "__name__", "") if name == "__get__" else name
        rule = _RULES.get(name.rstrip("_"))
        if rule and args and "out" not in kwargs:
            result = rule(self, func, *args, **kwargs)
            if result is not None:
                return result
        result = func(*args, **kwargs)
        if args and isinstance(result, Tensor | tuple | list):
            self._follow(name, func, args, kwargs, result)
        return result

    def _follow(self, name: str, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        first, numbers = args[0], None
        if name in _JOINS and any(map(self._is_index, first)):
            parts = [self._numbers.get(part, torch.zeros_like(part)).long() for part in first]
            numbers = func(parts, *args[1:], **kwargs)
        elif name in _MOVES and self._is_index(first):
            numbers = func(self._numbers[first], *args[1:], **kwargs)
        elif isinstance(result, Tensor) and result.dtype in (torch.int64, torch.int32):
            # Such as a cast, a look-up of each end's cluster, or a key made from both ends.
            alike = (a for a in args if self._is_index(a) and a.shape == result.shape)
            numbers = next((self._numbers[index] for index in alike), None)
        elif (name in _MOVES or name in _CASTS) and self._is_degree(first):
            self._degrees.update(dict.fromkeys(_each(result), True))
        if numbers is not None:
            self._numbers.update(zip(_each(result), _each(numbers), strict=True))

    def _is_index(self, value: Any) -> bool:
        return isinstance(value, Tensor) and value in self._numbers

    def _is_degree(self, value: Any) -> bool:
        return isinstance(value, Tensor) and value in self._degrees

    def _weight_at(self, index: Tensor) -> Tensor:
        """With a dimension of 1 wherever ``index`` was only expanded."""
        numbers = self._numbers[index]
        once = tuple(slice(1) if step == 0 else slice(None) for step in numbers.stride())
        return self.weight_of(numbers[once])

    def _add(
        self, func: Any, target: Tensor, dim: int, index: Tensor, src: Any = None, **named: Any
    ) -> Tensor | None:
        """``scatter_add`` and ``index_add``."""
        if not self._is_index(index):
            return None
        src, weight = named.pop("source", src), self._weight_at(index)
        if index.ndim < src.ndim:
            weight = weight.view(-1, *[1] * (src.ndim - 1 - dim % src.ndim))
        is_count = src.ndim == 1 and not src.requires_grad and bool((src == 1).all())
        if not target.is_floating_point():
            target.data = target.to(weight.dtype)  # The caller may be counting in place.
        result = func(target, dim, index, src * weight.to(target), **named)
        return self.as_degrees(result) if is_count else result

    def _reduce(
        self,
        func: Any,
        target: Tensor,
        dim: int,
        index: Tensor,
        src: Tensor,
        reduce: str,
        include_self: bool = True,
    ) -> Tensor | None:
        """``scatter_reduce``."""
        if not self._is_index(index) or reduce == "prod":
            return None
        weight = self._weight_at(index).to(src)
        src = src * weight
        if reduce == "mean":
            count = torch.full_like(target, include_self).scatter_add(
                dim, index, weight.expand_as(src)
            )
            total = target.scatter_reduce(dim, index, src, "sum", include_self=include_self)
            return _into(target, func, total / (count + shortfall(count, self.are_masks)))
        if weight.numel() == weight.shape[dim] and not weight.all():
            kept = weight.flatten().nonzero()[:, 0]
            index, src = index.index_select(dim, kept), src.index_select(dim, kept)
        return func(target, dim, index, src, reduce, include_self=include_self)

    def _count(
        self, func: Any, index: Tensor, weights: Tensor | None = None, minlength: int = 0
    ) -> Tensor | None:
        """``bincount``."""
        if not self._is_index(index):
            return None
        size = max(minlength, int(index.max()) + 1 if len(index) else 0)
        edges = Counted(index, self._weight_at(index).expand(len(index)), size)
        return self.as_degrees(edges.degree) if weights is None else edges.sum(weights)

    def _put(
        self, func: Any, target: Tensor, indices: Any, values: Tensor, accumulate: bool = False
    ) -> Tensor | None:
        """``index_put``, as it builds a dense adjacency."""
        if not (accumulate and all(map(self._is_index, indices))):
            return None
        weight = self._weight_at(indices[0]).to(values)
        return func(target, indices, values * by_row(weight, values), accumulate)

    def _sparse(self, func: Any, indices: Any, *rest: Any, **named: Any) -> Tensor | None:
        """``sparse_coo_tensor``."""
        if not (self._is_index(indices) and rest):
            return None
        weight = by_row(self._weight_at(indices)[-1], rest[0]).to(rest[0])
        return func(indices, rest[0] * weight, *rest[1:], **named)

    def _clamp(self, func: Any, degree: Any, min: Any = None, max: Any = None) -> Tensor | None:
        """A layer that raises degrees to 1 means only to avoid dividing by 0."""
        if not (self._is_degree(degree) and min == 1 and max is None):
            return None
        return _into(degree, func, degree + shortfall(degree, self.are_masks))

    def _float(self, func: Any, degree: Any) -> Tensor | None:
        """A whole degree loses nothing in float32, so a weighted one keeps its digits too."""
        return degree if self._is_degree(degree) and degree.frac().any() else None

    def _equal(self, func: Any, degree: Any, other: Any = None) -> None:
        if self._is_degree(degree) and isinstance(other, int) and other != 0:
            raise ValueError("A weighted degree is no whole number, so it cannot choose a case.")

    def _power(self, func: Any, degree: Any, exponent: Any = None) -> Tensor | None:
        """A degree of 0 gives the infinity that the layer expects, but no NaN in the gradient."""
        if not (self._is_degree(degree) and isinstance(exponent, int | float) and exponent < 0):
            return None
        power = (degree + shortfall(degree, self.are_masks)).pow(exponent)
        return _into(degree, func, power.masked_fill(degree == 0, torch.inf))


# Each returns None for a call that has nothing to do with the edges.
_RULES: dict[str, Callable[..., Tensor | None]] = {
    "scatter_add": Weighing._add,
    "index_add": Weighing._add,
    "scatter_reduce": Weighing._reduce,
    "bincount": Weighing._count,
    "index_put": Weighing._put,
    "sparse_coo_tensor": Weighing._sparse,
    "clamp": Weighing._clamp,
    "clamp_min": Weighing._clamp,
    "clip": Weighing._clamp,
    "eq": Weighing._equal,
    "__eq": Weighing._equal,
    "float": Weighing._float,
    "pow": Weighing._power,
    "__pow": Weighing._power,
    "rsqrt": partial(Weighing._power, exponent=-0.5),
}


def _each(result: Any) -> Any:
    return [result] if isinstance(result, Tensor) else result


def _into(target: Tensor, func: Any, result: Tensor) -> Tensor:
    """``result``, which a ``func`` that works in place must also leave in ``target``."""
    is_in_place = func.__name__.endswith("_") and not func.__name__.startswith("__")
    return target.copy_(result) if is_in_place else result
