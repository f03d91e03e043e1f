"""The fast route: carry the factor back through the graph that autograd recorded.

Reading that graph, instead of hooking modules, is what lets a user write an ordinary ``forward``:
``F.relu``, ``h + x``, a dropout mask and the inside of DGL's and PyG's layers are all in it.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.autograd_graph import Node, nodes_between
from dgl_bayes_gsl.curvature.budget import Budget
from dgl_bayes_gsl.curvature.factors import Factor, Separable, total
from dgl_bayes_gsl.curvature.operation import NoFastRule, Operation, Result
from dgl_bayes_gsl.curvature.rules import rule_for
from dgl_bayes_gsl.curvature.shares import Share
from dgl_bayes_gsl.ops.csr import Csr


def _apply_rule(operation: Operation) -> Operation:
    with suppress(NoFastRule):
        rule_for(operation)(operation)
        if not operation.unhandled:
            return operation
    raise NoFastRule(operation.node.name())


class Tape:
    """The operations between ``parameters`` and ``(S, C)`` outputs, each with its rule applied.

    Raises:
        NoFastRule: With the name of an operation that no rule covers.
    """

    def __init__(self, outputs: Tensor, parameters: Sequence[Tensor]) -> None:
        self._last = Result(outputs.grad_fn, outputs.output_nr)
        self._position = {id(parameter): i for i, parameter in enumerate(parameters)}
        nodes = nodes_between(parameters, outputs)
        varying = set(nodes)
        # The factor is linear, so each result of a node, in each layout, can go its own way.
        reached: dict[Node, dict[Result, None]] = defaultdict(dict)
        reached[outputs.grad_fn][self._last] = None
        self._operations = []
        for node in reversed(nodes):
            for _, position, axis in reached[node]:
                operation = _apply_rule(Operation(node, varying, outputs, position, axis))
                for source, _ in operation.pullbacks:
                    reached[source.node][source] = None
                self._operations.append(operation)

    def shares(self, root: Tensor, chunk: slice, budget: Budget) -> list[list[Share]]:
        """Each parameter's uses, for the samples in ``chunk`` of the ``(S, K, C)`` root."""
        n_samples, _, n_outputs = root.shape
        samples = torch.arange(chunk.start, chunk.stop, device=root.device)
        own_row = Csr.picking(samples, root.new_ones(len(samples)), n_samples)
        identity = torch.eye(n_outputs, dtype=root.dtype, device=root.device)
        branches: dict[Result, list[Factor]] = defaultdict(list)
        branches[self._last].append(Separable(own_row, budget, root[chunk], identity))
        shares: list[list[Share]] = [[] for _ in self._position]
        for operation in self._operations:
            factor = total(branches.pop(operation.result))
            for parameter, share in operation.shares:
                shares[self._position[id(parameter)]].append(share(factor))
            for source, pullback in operation.pullbacks:
                branches[source].append(pullback(factor))
        return shares
