"""One recorded operation of the forward pass, as a rule sees it."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.autograd_graph import Node, result_shapes
from dgl_bayes_gsl.curvature.factors import Factor
from dgl_bayes_gsl.curvature.layout import Layout, Pullback, unchanged
from dgl_bayes_gsl.curvature.matrix_share import Inputs, MatrixShare
from dgl_bayes_gsl.curvature.shares import Share
from dgl_bayes_gsl.ops.csr import Csr

RESHAPES = (
    "AliasBackward0",
    "CloneBackward0",
    "ReshapeAliasBackward0",
    "SqueezeBackward0",
    "SqueezeBackward1",
    "SqueezeBackward2",
    "UnsafeViewBackward0",
    "UnsqueezeBackward0",
    "ViewBackward0",
)


class NoFastRule(Exception):
    """Raised by a rule that does not cover this use of its operation."""


class Result(NamedTuple):
    """One of a node's results, seen with its rows along ``axis``."""

    node: Node
    position: int = 0
    axis: int | None = 0


def signed(number: int) -> int:
    """Autograd reports a negative dimension or bound as an unsigned 64-bit integer."""
    return number - 2**64 if number >= 2**63 else number


class Operation:
    """An autograd node, on which a rule notes what becomes of the factor at each tensor input.

    Inputs are numbered as in ``node.next_functions``. Notes on an input that no parameter of the
    posterior affects are ignored, and several notes on one input add up. The first dimension of a
    tensor is its rows unless ``layout`` says otherwise; the rest is flat. ``position`` and ``axis``
    say which of the node's results is meant, and where its rows are.
    """

    def __init__(
        self, node: Node, varying: set[Node], like: Tensor, position: int = 0, axis: int | None = 0
    ) -> None:
        self.result, self.node = Result(node, position, axis), node
        self.layout = Layout(result_shapes(node)[position], axis)
        self.dtype, self.device = like.dtype, like.device
        self._varying = varying
        self.pullbacks: list[tuple[Result, Pullback]] = []
        self.shares: list[tuple[Tensor, Callable[[Factor], Share]]] = []
        self.unhandled = {i for i in range(len(self.node.next_functions)) if self.varies(i)}

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the result."""
        return self.layout.shape

    def input_shape(self, index: int) -> tuple[int, ...]:
        source, position = self.node.next_functions[index]
        return result_shapes(source)[position]

    def saved_dim(self, ndim: int) -> int:
        """The node's ``dim`` argument, counted from the front."""
        return signed(self.node._saved_dim) % max(ndim, 1)

    def ones(self, *shape: int) -> Tensor:
        return torch.ones(shape, dtype=self.dtype, device=self.device)

    def backward(self, gradient: Tensor) -> Any:
        """What the node's own backward step makes of ``gradient``, for each input."""
        positions = range(len(result_shapes(self.node)))
        gradients = [gradient if at == self.result.position else None for at in positions]
        if torch._C._current_graph_task_id() == -1:
            return self.node(*gradients)
        # During a backward pass a node skips the inputs that this pass does not need. Which pass
        # is running is a property of the thread.
        differentiable = torch.is_grad_enabled()

        def step() -> Any:
            with torch.set_grad_enabled(differentiable):
                return self.node(*gradients)

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(step).result()

    def varying_gradients(self, gradient: Tensor) -> dict[int, Tensor]:
        """``backward(gradient)`` at each input that varies."""
        parts = self.backward(gradient)
        parts = parts if isinstance(parts, tuple) else [parts]
        return {index: part for index, part in enumerate(parts) if self.varies(index)}

    def varies(self, index: int) -> bool:
        """Whether a parameter of the posterior affects this input."""
        return self.node.next_functions[index][0] in self._varying

    def pass_back(self, index: int, pullback: Pullback = unchanged, axis: int | None = 0) -> None:
        """The factor at this input, with rows along ``axis``, is ``pullback`` of the result's."""
        if self.varies(index):
            shape = self.input_shape(index)
            axis = Layout.of(shape, axis if shape else None).axis
            source, position = self.node.next_functions[index]
            self.pullbacks.append((Result(source, position, axis), pullback))
            self.unhandled.discard(index)

    def pass_along_edges(self, index: int, src: Tensor, dst: Tensor, weight: Tensor) -> None:
        """Row ``dst[e]`` of the result adds up ``weight[e]`` times row ``src[e]`` of this input."""
        if self.varies(index):
            links = Csr.from_entries(dst, src, weight, (self.shape[0], self.input_shape(index)[0]))
            self.pass_back(index, lambda factor: factor.spread(links))

    def vector_parameter(self, index: int, pullback: Pullback = unchanged) -> None:
        """This input is shared by all rows: its gradient is ``pullback`` summed over them."""
        self.pass_back(index, lambda factor: pullback(factor).summed(), axis=None)

    def matrix_parameter(
        self, index: int, inputs: Tensor, pullback: Pullback = unchanged, transposed: bool = False
    ) -> None:
        """This input is the parameter ``weight`` in ``inputs @ weight``, or its transpose."""
        if self.varies(index):
            parameter, is_flipped = self._parameter(index)
            cached, is_flipped = Inputs(inputs), is_flipped != transposed
            self.shares.append(
                (parameter, lambda factor: MatrixShare(pullback(factor), cached, is_flipped))
            )
            self.unhandled.discard(index)

    def _parameter(self, index: int) -> tuple[Tensor, bool]:
        """The parameter behind an input, through one transpose, reshaping and added constants."""
        node, shape = self.node.next_functions[index][0], self.input_shape(index)
        transposed = False
        while not hasattr(node, "variable"):
            if not transposed and _transposes(node) and result_shapes(node) == [shape]:
                transposed = True
            elif node.name() not in (*RESHAPES, "AddBackward0"):
                raise NoFastRule
            node, *others = (source for source, _ in node.next_functions)
            if self._varying & set(others):
                raise NoFastRule
        if node.variable.numel() != math.prod(shape):
            raise NoFastRule
        return node.variable, transposed


def _transposes(node: Node) -> bool:
    """Whether the node swaps the two dimensions of a matrix."""
    if len(result_shapes(node)[0]) != 2:
        return False
    if node.name() == "PermuteBackward0":
        return signed(node._saved_dims[0]) % 2 == 1
    if node.name() == "TransposeBackward0":
        return (signed(node._saved_dim0) - signed(node._saved_dim1)) % 2 == 1
    return node.name() == "TBackward0"


Rule = Callable[[Operation], None]
