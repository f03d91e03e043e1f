"""One recorded operation of the forward pass, as a rule sees it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.autograd_graph import Node, result_shapes
from dgl_bayes_gsl.curvature.factors import Factor
from dgl_bayes_gsl.curvature.matrix_share import Inputs, MatrixShare
from dgl_bayes_gsl.curvature.shares import Share, VectorShare
from dgl_bayes_gsl.ops.csr import Csr

Pullback = Callable[[Factor], Factor]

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


def unchanged(factor: Factor) -> Factor:
    return factor


class Operation:
    """An autograd node, on which a rule notes what becomes of the factor at each tensor input.

    Inputs are numbered as in ``node.next_functions``. Notes on an input that no parameter of the
    posterior affects are ignored. The first dimension of a tensor is its rows; the rest is flat.
    """

    def __init__(self, node: Node, varying: set[Node], like: Tensor) -> None:
        self.node = node
        self.dtype, self.device = like.dtype, like.device
        self._varying = varying
        self.pullbacks: list[tuple[Node, Pullback]] = []
        self.shares: list[tuple[Tensor, Callable[[Factor], Share]]] = []
        self.unhandled = {i for i in range(len(node.next_functions)) if self.varies(i)}

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the result."""
        return result_shapes(self.node)[0]

    def input_shape(self, index: int) -> tuple[int, ...]:
        source, output = self.node.next_functions[index]
        return result_shapes(source)[output]

    def backward(self, gradient: Tensor) -> Any:
        """What the node's own backward step makes of ``gradient``, for each input."""
        if torch._C._current_graph_task_id() == -1:
            return self.node(gradient)
        # During a backward pass a node skips the inputs that this pass does not need. Which pass
        # is running is a property of the thread.
        differentiable = torch.is_grad_enabled()

        def step() -> Any:
            with torch.set_grad_enabled(differentiable):
                return self.node(gradient)

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(step).result()

    def varies(self, index: int) -> bool:
        """Whether a parameter of the posterior affects this input."""
        return self.node.next_functions[index][0] in self._varying

    def pass_back(self, index: int, pullback: Pullback = unchanged) -> None:
        """The factor at this input is ``pullback`` of the factor at the result."""
        if self.varies(index):
            source, output = self.node.next_functions[index]
            if output != 0:
                raise NoFastRule
            self.pullbacks.append((source, pullback))
            self.unhandled.discard(index)

    def pass_along_edges(self, index: int, src: Tensor, dst: Tensor, weight: Tensor) -> None:
        """Row ``dst[e]`` of the result adds up ``weight[e]`` times row ``src[e]`` of this input."""
        if self.varies(index):
            links = Csr.from_entries(dst, src, weight, (self.shape[0], self.input_shape(index)[0]))
            self.pass_back(index, lambda factor: factor.spread(links))

    def vector_parameter(self, index: int, pullback: Pullback = unchanged) -> None:
        """This input is a parameter whose gradient is ``pullback`` summed over the rows."""
        if self.varies(index):
            parameter, transposed = self._parameter(index)
            if transposed:
                raise NoFastRule
            self.shares.append((parameter, lambda factor: VectorShare(pullback(factor))))

    def matrix_parameter(self, index: int, inputs: Tensor, pullback: Pullback = unchanged) -> None:
        """This input is the parameter ``weight`` in ``inputs @ weight``."""
        if self.varies(index):
            parameter, transposed = self._parameter(index)
            cached = Inputs(inputs)
            self.shares.append(
                (parameter, lambda factor: MatrixShare(pullback(factor), cached, transposed))
            )

    def _parameter(self, index: int) -> tuple[Tensor, bool]:
        """The parameter behind an input, through reshaping, added constants and one transpose."""
        self.unhandled.discard(index)
        node = self.node.next_functions[index][0]
        size = torch.Size(self.input_shape(index)).numel()
        transposed = node.name() == "TBackward0"
        if transposed:
            node = node.next_functions[0][0]
        while not hasattr(node, "variable"):
            first, *others = (source for source, _ in node.next_functions)
            if node.name() not in (*RESHAPES, "AddBackward0") or self._varying & set(others):
                raise NoFastRule
            node = first
        if node.variable.numel() != size:
            raise NoFastRule
        return node.variable, transposed


Rule = Callable[[Operation], None]
