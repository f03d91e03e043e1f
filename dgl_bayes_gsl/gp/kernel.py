"""A linear kernel for each view of a node, one Matérn 3/2 kernel over all views, and a constant."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

Views = dict[str, Tensor]


@dataclass(frozen=True)
class Kernel:
    """``Σ linear_v ⟨x_v, y_v⟩ + amplitude · Matérn(√Σ closeness_v |x_v − y_v|²) + constant``.

    Attributes:
        names: The views, in the order of ``linear`` and ``closeness``.
        noise: The variance of a label of weight 1 around the function.
    """

    names: list[str]
    linear: Tensor
    closeness: Tensor
    amplitude: Tensor
    constant: Tensor
    noise: Tensor

    def __call__(self, first: Views, second: Views) -> Tensor:
        """``(n, m)``, in the views' dtype."""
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
        return self._combined(linear, inner, inner.diagonal(), inner.diagonal())

    def diagonal(self, rows: Views) -> Tensor:
        return self._squares(rows, self.linear) + self.amplitude + self.constant

    def on(self, names: list[str]) -> "Kernel":
        """Without the other views."""
        places = [self.names.index(name) for name in names]
        return replace(
            self, names=names, linear=self.linear[places], closeness=self.closeness[places]
        )

    def _squares(self, rows: Views, weights: Tensor) -> Tensor:
        squares = torch.stack([rows[name].square().sum(dim=1) for name in self.names])
        return weights.to(squares) @ squares

    def _combined(self, linear: Tensor, inner: Tensor, first: Tensor, second: Tensor) -> Tensor:
        # The floor keeps the root's gradient finite, and costs nothing: the kernel is flat at 0.
        distance = (3 * (first[:, None] + second - 2 * inner)).clamp(min=1e-20).sqrt()
        return linear + self.amplitude * (1 + distance) * (-distance).exp() + self.constant
