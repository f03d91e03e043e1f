"""The fast route: carry the factor back through the graph that autograd recorded.

Reading that graph, instead of hooking modules, is what lets a user write an ordinary ``forward``:
``F.relu``, ``h + x``, a dropout mask and the inside of DGL's layers are all in it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.budget import Budget
from dgl_bayes_gsl.curvature.csr import Csr
from dgl_bayes_gsl.curvature.factors import Factor, Separable
from dgl_bayes_gsl.curvature.operation import Node, NoFastRule, Operation, inputs_first
from dgl_bayes_gsl.curvature.rules import RULES
from dgl_bayes_gsl.curvature.shares import Share


class Tape:
    """The operations between ``parameters`` and ``(S, C)`` outputs, each with its rule applied.

    Raises:
        NoFastRule: With the name of an operation that no rule covers.
    """

    def __init__(self, outputs: Tensor, parameters: Sequence[Tensor]) -> None:
        self._outputs = outputs
        self._position = {id(parameter): i for i, parameter in enumerate(parameters)}
        varying: set[Node] = set()
        nodes = list(inputs_first(outputs.grad_fn))
        for node in nodes:
            is_parameter = id(getattr(node, "variable", None)) in self._position
            if is_parameter or any(source in varying for source, _ in node.next_functions):
                varying.add(node)

        self._operations = []
        reached = {outputs.grad_fn} & varying
        for node in reversed(nodes):
            if node in reached:
                operation = Operation(node, varying, outputs)
                try:
                    if node.name() not in RULES or not operation.shape:
                        raise NoFastRule
                    RULES[node.name()](operation)
                    if operation.unhandled:
                        raise NoFastRule
                except NoFastRule:
                    raise NoFastRule(node.name()) from None
                reached.update(source for source, _ in operation.pullbacks)
                self._operations.append(operation)

    def shares(self, root: Tensor, chunk: slice, budget: Budget) -> list[list[Share]]:
        """Each parameter's uses, for the samples in ``chunk`` of the ``(S, K, C)`` root."""
        n_samples, _, n_outputs = root.shape
        samples = torch.arange(n_samples, device=root.device)[chunk]
        own_row = Csr.diagonal(root.new_ones(n_samples)).take(samples)
        identity = torch.eye(n_outputs, dtype=root.dtype, device=root.device)
        factors: dict[Node, Factor] = {
            self._outputs.grad_fn: Separable(own_row, budget, root[chunk], identity)
        }
        shares: list[list[Share]] = [[] for _ in self._position]
        for operation in self._operations:
            factor = factors.pop(operation.node)
            for parameter, share in operation.shares:
                shares[self._position[id(parameter)]].append(share(factor))
            for source, pullback in operation.pullbacks:
                pulled = pullback(factor)
                factors[source] = factors[source] + pulled if source in factors else pulled
        return shares
