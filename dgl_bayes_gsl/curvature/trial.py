"""Try on a copy of a network whether an edge of weight 0 acts as no edge."""

import copy
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dgl_bayes_gsl.curvature.autograd_graph import nodes_between
from dgl_bayes_gsl.curvature.id_model import each, tensors_in
from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.randomness import seeded

Module = TypeVar("Module", bound=nn.Module)
Run = Callable[[], Any]

_N_NODES, _DEGREE = 256, 8
_JITTER = 0.05
# Outputs agree if they differ by at most this many roundings of the largest.
_ROUNDINGS = 1000
_REMEDY = (
    "Weights reach DGL's update_all, edge_softmax and degrees, and whatever scatters along an "
    "edge_index. Write the layer with those, or let forward take edge_weight and apply it itself."
)


class Trial:
    """Runs ``gnn``, which is a jittered copy: a layer that starts at zero would hide the rest."""

    def __init__(self, gnn: nn.Module) -> None:
        self.gnn, self._generator = copied(gnn).eval(), torch.Generator().manual_seed(0)
        self._unjittered = list(self.gnn.parameters())

    def some_edges(self, graph: Graph) -> tuple[Tensor, Graph]:
        """Some nodes, and edges into them of weight 0 or 1, followed by self-loops.

        Random edges give the nodes several each, and some of the graph's own bring their data.
        """
        ids, own = (self._some(count).to(graph.src) for count in (graph.n_nodes, graph.n_edges))
        random = ids[torch.randint(len(ids), (2, _DEGREE * len(ids)), generator=self._generator)]
        src, dst = torch.cat([random, torch.stack([graph.src[own], graph.dst[own]])], dim=1)
        edges = graph.with_edges(src, dst, torch.ones_like(src).to(graph.weight)).merged()
        return dst.unique(), edges.with_weight(some_on(edges.weight)).with_self_loops()

    def outputs(self, run: Run) -> Tensor:
        """The first tensor that ``run`` gives. Whatever the network draws is the same each time."""
        with warnings.catch_warnings(), seeded(0, lends=True):
            warnings.simplefilter("ignore")  # The network itself will give them.
            if any(map(nn.parameter.is_lazy, self._unjittered)):
                run()
            while self._unjittered:
                if not nn.parameter.is_lazy(parameter := self._unjittered.pop(0)):
                    noise = torch.randn(parameter.shape, generator=self._generator)
                    parameter.data += _JITTER * noise.to(parameter)
            with seeded(0, lends=True):
                return tensors_in(run())[0]

    def mismatch(self, actual: Run, expected: Run) -> float:
        """How far apart their outputs are. Up to 1, they agree."""
        with torch.no_grad():
            return _mismatch(self.outputs(actual), self.outputs(expected))

    def depends_on(self, run: Callable[[Any], Any], weight: Any) -> bool:
        """Whether the outputs have a gradient for these weights."""
        with torch.inference_mode(False), torch.enable_grad():
            weight = each(lambda part: part.detach().clone().requires_grad_(), weight)
            return bool(nodes_between(tensors_in(weight), self.outputs(partial(run, weight))))

    def check(self, weighted: Run, removed: Run) -> None:
        """Refuse the first layer for which edges of weight 0 differ from ``removed`` ones."""
        try:
            expected = self._by_layer(removed)
        except Exception as error:
            error.add_note("To check that weights reach gnn, a copy was run on other edges.")
            raise
        running: list[str] = []
        try:
            actual = self._by_layer(weighted, running)
        except Exception as error:  # It has just run without weights, and each library has its own.
            raise ValueError(self._refusal(running[-1] if running else "", "fails on")) from error
        if _mismatch(actual[""], expected[""]) > 1:
            differ = (n for n in actual if n in expected and _mismatch(actual[n], expected[n]) > 1)
            raise ValueError(self._refusal(next(differ), "does not heed"))

    def _some(self, count: int) -> Tensor:
        if count <= _N_NODES:
            return torch.arange(count)
        return torch.randint(count, (_N_NODES,), generator=self._generator)

    def _by_layer(self, run: Run, running: list[str] | None = None) -> dict[str, Tensor]:
        """The first output of each layer that gets a graph, as they finish, and then the last."""
        found: dict[str, Tensor] = {}
        running = [] if running is None else running

        def enter(name: str, _: nn.Module, args: Any) -> None:
            if any(map(_is_graph, args)):
                running.append(name)

        def leave(name: str, _: nn.Module, args: Any, outputs: Any) -> None:
            if running[-1:] == [name] and running.pop() and isinstance(outputs, Tensor):
                found.setdefault(name, outputs.clone())

        with torch.no_grad(), ExitStack() as hooks:
            for name, layer in self.gnn.named_modules():
                # Below a layer of PyG's lie only its own aggregations.
                if name and not name.endswith("aggr_module"):
                    hooks.enter_context(layer.register_forward_pre_hook(partial(enter, name)))
                    hooks.enter_context(layer.register_forward_hook(partial(leave, name)))
            outputs = self.outputs(run)
        return found | {"": outputs}

    def _refusal(self, name: str, symptom: str) -> str:
        kind = type(self.gnn.get_submodule(name)).__name__
        layer = f"The layer {name} of gnn, a {kind}," if name else f"The forward of {kind}"
        return f"{layer} {symptom} edge weights: a weight of 0 must act as no edge. {_REMEDY}"


def some_on(like: Tensor) -> Tensor:
    """Weights for as many edges, of which two in three are 0 and the others 1."""
    return (torch.arange(len(like), device=like.device) % 3 == 1).to(like).view_as(like)


def copied(gnn: Module) -> Module:
    """A deep copy, even of a network that holds a CSR tensor or part of a forward pass."""
    with torch.inference_mode(False), _CopyingAnyTensor():
        return copy.deepcopy(gnn)


class _CopyingAnyTensor(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and (not args[0].is_leaf or args[0].layout != torch.strided):
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def _is_graph(value: Any) -> bool:
    is_index = isinstance(value, Tensor) and value.dtype == torch.long
    return is_index or hasattr(value, "ndata") or hasattr(value, "edge_stores")


def _mismatch(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape or not expected.is_floating_point() or not expected.numel():
        return 0.0  # Such as one row an edge.
    limits = torch.finfo(expected.dtype)
    tolerance = _ROUNDINGS * limits.eps * float(expected.abs().max()) + limits.tiny
    return float((actual - expected).abs().max().nan_to_num(torch.inf)) / tolerance
