"""The graph that a fit ends with, kept in buffers so that ``state_dict`` holds it."""

from typing import Any

import dgl
import torch
from torch import Tensor, nn

from dgl_bayes_gsl.graph.edges import Edges
from dgl_bayes_gsl.graph.normalisation import DEGREE_POWERS, reweight_for_norm

_NORMS = list(DEGREE_POWERS)


class LearnedGraph(nn.Module):
    """Learned edges, the graph they were learned from, and how the network takes weights."""

    ends: Tensor
    weight: Tensor
    given_keys: Tensor
    given_weight: Tensor
    # The number of nodes (0 before a fit), whether a graph was given, and the norm's index.
    facts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("ends", torch.zeros(2, 0, dtype=torch.long))
        self.register_buffer("weight", torch.zeros(0))
        self.register_buffer("given_keys", torch.zeros(0, dtype=torch.long))
        self.register_buffer("given_weight", torch.zeros(0))
        self.register_buffer("facts", torch.zeros(3, dtype=torch.long))

    def begin(self, given: Edges | None, start: Edges, norm: str) -> None:
        """Forget any earlier fit."""
        self.facts = start.src.new_tensor([start.n_nodes, given is not None, _NORMS.index(norm)])
        self.given_keys = start.keys[:0] if given is None else given.keys
        self.given_weight = start.weight[:0] if given is None else given.weight
        self.update(start)

    def update(self, edges: Edges) -> None:
        self.ends, self.weight = torch.stack([edges.src, edges.dst]), edges.weight

    def check_same(self, given: Edges | None, n_nodes: int) -> None:
        """Refuse any graph but the fitted one, to which the learned edges belong."""
        n_fitted, had_graph, _ = self.facts.tolist()
        if n_fitted == 0:
            raise RuntimeError("This LAG has no graph yet. Call fit first.")
        if n_nodes != n_fitted:
            raise ValueError(f"feat has {n_nodes} rows, but LAG was fitted on {n_fitted} nodes.")
        if had_graph != (given is not None):
            fitted = "a graph: pass that graph" if had_graph else "graph=None: pass None"
            raise ValueError(f"LAG was fitted with {fitted} again.")
        if given is not None and not (
            torch.equal(given.keys, self.given_keys)
            and torch.allclose(given.weight, self.given_weight)
        ):
            raise ValueError(
                "graph or edge_weight differs from what LAG was fitted on. Binary edges belong to "
                "one graph: pass that one with its weights, or fit again."
            )

    def with_self_loops(self) -> tuple[dgl.DGLGraph, Tensor]:
        return Edges(self.ends[0], self.ends[1], self.weight, int(self.facts[0])).with_self_loops()

    def for_network(self) -> tuple[dgl.DGLGraph, dict[str, Tensor]]:
        """The graph to call the network on, and the keyword arguments to go with it."""
        graph, weight = self.with_self_loops()
        if (weight == 1).all():  # DGL's unweighted kernels are several times faster.
            return graph, {}
        return graph, {"edge_weight": reweight_for_norm(graph, weight, _NORMS[self.facts[2]])}

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        # The buffers' sizes are the fit's, so they are taken from the state too.
        for name, buffer in self.named_buffers():
            if prefix + name in state:
                setattr(self, name, buffer.new_empty(state[prefix + name].shape))
        super()._load_from_state_dict(state, prefix, *args)
