"""A linear kernel for each block of features, one Matérn 3/2 kernel over all, and a constant."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

Blocks = dict[str, Tensor]

_WIDE = 100


@dataclass(frozen=True)
class Kernel:
    """``Σ linear_v ⟨x_v, y_v⟩ + amplitude · Matérn(√Σ closeness_v |x_v − y_v|²) + constant``.

    Attributes:
        names: The blocks, in the order of ``linear`` and ``closeness``.
        noise: The variance of a label of weight 1 around the function.
    """

    names: list[str]
    linear: Tensor
    closeness: Tensor
    amplitude: Tensor
    constant: Tensor
    noise: Tensor

    @classmethod
    def mean_of(cls, kernels: Sequence["Kernel"], names: list[str]) -> "Kernel":
        """The geometric mean of their settings, for those of these blocks that they all have."""
        names = [name for name in names if all(name in kernel.names for kernel in kernels)]
        settings = ([*vars(kernel.on(names)).values()][1:] for kernel in kernels)
        means = (
            torch.stack(parts).log().mean(dim=0).exp() for parts in zip(*settings, strict=True)
        )
        return cls(names, *means)

    def __call__(self, first: Blocks, second: Blocks) -> Tensor:
        """``(n, m)``, in the blocks' dtype."""
        return self.beside(second)(first)

    def beside(self, second: Blocks) -> Callable[[Blocks], Tensor]:
        """The same as a function of ``first``, for many calls."""
        weights = torch.stack([self.linear, self.closeness])
        # One product of a wide block serves both sums. Narrow ones are cheaper side by side, twice.
        wide = [name for name in self.names if second[name].shape[1] >= _WIDE]
        narrow = [name for name in self.names if name not in wide]
        others, lengths = _joined(second, narrow), self._squares(second, self.closeness)
        widths = torch.tensor([second[name].shape[1] * (name in narrow) for name in self.names])
        factors = weights.to(others).repeat_interleave(widths, dim=1)[:, None] * others

        def between(first: Blocks) -> Tensor:
            rows = _joined(first, narrow)
            linear, inner = (rows @ factor.T for factor in factors)
            for name in wide:
                products, own = first[name] @ second[name].T, weights[:, self.names.index(name)]
                linear.add_(products, alpha=float(own[0]))
                inner.add_(products, alpha=float(own[1]))
            return self._combined(linear, inner, self._squares(first, self.closeness), lengths)

        return between

    def of_products(self, linear: Tensor, inner: Tensor) -> Tensor:
        """Among some nodes, from their products under ``linear`` and under ``closeness``."""
        return self._combined(linear.clone(), inner.clone(), inner.diagonal(), inner.diagonal())

    def diagonal(self, rows: Blocks) -> Tensor:
        return self._squares(rows, self.linear) + self.amplitude + self.constant

    def shares(self) -> Tensor:
        """How much of the prior's variance each block accounts for, up to a common factor."""
        return self.linear + self.amplitude * self.closeness / (1 + self.closeness.sum())

    def on(self, names: list[str]) -> "Kernel":
        """Without the other blocks."""
        places = [self.names.index(name) for name in names]
        return replace(
            self, names=names, linear=self.linear[places], closeness=self.closeness[places]
        )

    def _squares(self, rows: Blocks, weights: Tensor) -> Tensor:
        squares = torch.stack([rows[name].norm(dim=1) for name in self.names]).square_()
        return weights.to(squares) @ squares

    def _combined(self, linear: Tensor, inner: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """It overwrites ``linear`` and ``inner``."""
        distance = inner.mul_(-6).add_(3 * first[:, None]).add_(3 * second).clamp_(min=0).sqrt_()
        decay = distance.neg().exp_()
        linear.add_(self.constant)
        return linear.addcmul_(distance.add_(1), decay, value=float(self.amplitude))


def _joined(rows: Blocks, names: list[str]) -> Tensor:
    return torch.cat([next(iter(rows.values()))[:, :0], *(rows[name] for name in names)], dim=1)
