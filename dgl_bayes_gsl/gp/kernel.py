"""A linear kernel for each block of features, one Matérn 3/2 kernel over all, and a constant."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

Blocks = dict[str, Tensor]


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
        some = first[self.names[0]]
        linear, inner = some.new_zeros(2, len(some), len(second[self.names[0]]))
        for name, weight, closeness in zip(self.names, self.linear, self.closeness, strict=True):
            products = first[name] @ second[name].T
            linear.add_(products, alpha=float(weight))
            inner.add_(products, alpha=float(closeness))
        lengths = (self._squares(rows, self.closeness) for rows in (first, second))
        return self._combined(linear, inner, *lengths)

    def of_grams(self, grams: Tensor) -> Tensor:
        """The same among some nodes, from their ``(V, n, n)`` products. It is differentiable."""
        linear, inner = torch.tensordot(
            torch.stack([self.linear, self.closeness]).to(grams), grams, 1
        )
        return self.of_products(linear, inner)

    def of_products(self, linear: Tensor, inner: Tensor) -> Tensor:
        """The same from the sums of those products, weighted by ``linear`` and by ``closeness``."""
        return self._combined(linear, inner, inner.diagonal(), inner.diagonal())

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
        squares = torch.stack([rows[name].square().sum(dim=1) for name in self.names])
        return weights.to(squares) @ squares

    def _combined(self, linear: Tensor, inner: Tensor, first: Tensor, second: Tensor) -> Tensor:
        # The floor keeps the root's gradient finite, and costs nothing: the kernel is flat at 0.
        distance = (3 * (first[:, None] + second - 2 * inner)).clamp(min=1e-20).sqrt()
        return linear + self.amplitude * (1 + distance) * (-distance).exp() + self.constant
