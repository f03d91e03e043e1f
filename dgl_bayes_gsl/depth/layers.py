"""A user's layers as hops, for ``AdaptiveDepth`` and ``DepthGNN`` alike."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.id_model import eval_mode
from dgl_bayes_gsl.curvature.masked import call_masked, check_masked
from dgl_bayes_gsl.data import Graph


class ResidualLayers(nn.ModuleList):
    """DGL or PyG layers, each of which adds an update to the nodes' states."""

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        if not isinstance(layers, Iterable):
            raise TypeError(f"layers must be a list of layers, not one {type(layers).__name__}.")
        super().__init__(layers)
        if len(self) == 0:
            raise ValueError("layers must hold at least one layer.")
        self._checked: set[int] = set()

    @torch.no_grad()
    def materialise(self, state: Tensor) -> None:
        """Give lazy layers their parameters, for states of this width and kind."""
        ends = torch.arange(2, device=state.device)
        edges, rows = Graph(ends, ends, state.new_ones(2), 2), state.new_zeros(2, state.shape[-1])
        for layer in self:
            if any(map(nn.parameter.is_lazy, layer.parameters())):
                with eval_mode(layer):
                    call_masked(layer, edges, rows, None)

    def update(self, index: int, edges: Graph, state: Tensor, mask: Tensor) -> Tensor:
        """``relu(layer(masked graph, state))``, with any heads side by side."""
        layer = self[index]
        if index not in self._checked and edges.n_edges:
            check_masked(layer, edges, state.detach())
            self._checked.add(index)
        update = call_masked(layer, edges, state, mask)
        if not torch.is_tensor(update) or update.flatten(1).shape != state.shape:
            found = tuple(update.shape) if torch.is_tensor(update) else type(update).__name__
            raise ValueError(
                f"The {type(layer).__name__} of hop {index + 1} must return states of the shape "
                f"{tuple(state.shape)} that it gets, not {found}."
            )
        return update.flatten(1).relu()
