"""The networks that the masks can drive."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_bayes_gsl.depth.conv import MaskedConv
from dgl_bayes_gsl.depth.layers import ResidualLayers
from dgl_bayes_gsl.depth.masks import is_dead
from dgl_bayes_gsl.depth.options import LayerMaker, Options
from dgl_bayes_gsl.depth.prepared import Layer, Prepared
from dgl_bayes_gsl.nn.encoder import Encoder
from dgl_bayes_gsl.nn.layers import Linear, initial_weight


class Network(nn.Module, ABC):
    """Features to a first state, one masked hop after another, and the last state to logits."""

    #: Whether one mask for each node's self-loop follows those of the edges.
    masks_self_loops: bool

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.skip, self._prior_precision = options.skip, options.prior_precision
        self.encoder = Encoder(
            options.n_inputs,
            options.hidden,
            options.dropout,
            learns_noise=options.feature_noise,
            bias=0.01,
        )
        self.head = Linear(options.hidden, options.n_classes)

    @abstractmethod
    def encode(self, graph: Prepared) -> Tensor:
        """The state before any hop. No mask touches it, so samples can share it."""

    @abstractmethod
    def hop(self, index: int, graph: Layer, state: Tensor, mask: Tensor) -> Tensor:
        """The state one hop on."""

    @abstractmethod
    def decode(self, state: Tensor) -> Tensor:
        """``(N, n_classes)`` logits."""

    def is_idle(self, mask: Tensor) -> bool:
        """Whether the hop is the identity, as with the skip it is if it keeps no edge."""
        return self.skip and is_dead(mask)

    def without_hops(self, depth: int, graph: Prepared, state: Tensor) -> Tensor:
        """The last state, from that after ``depth`` hops, with all later hops switched off."""
        return state[: graph.layers[-1].edges.n_dst]

    def shown(self, state: Tensor) -> Tensor:
        """A state as ``hop_states`` gives it."""
        return state

    def states(self, graph: Prepared, state: Tensor, masks: Iterable[Tensor]) -> Iterator[Tensor]:
        """``state``, and then the state after the hop of each mask."""
        yield state
        for index, (layer, mask) in enumerate(zip(graph.layers, masks, strict=True)):
            is_idle = self.is_idle(mask)
            state = state[: layer.edges.n_dst] if is_idle else self.hop(index, layer, state, mask)
            yield state

    def forward(
        self, graph: Prepared, masks: Iterable[Tensor], state: Tensor | None = None
    ) -> Tensor:
        """Logits under one mask a hop, from the features or from an encoded ``state``."""
        states = self.states(graph, self.encode(graph) if state is None else state, masks)
        return self.decode(deque(states, maxlen=1).pop())

    def each_particle(self, graph: Prepared, masks: Tensor) -> Tensor:
        """Logits for ``(..., T, M)`` masks, with a dimension of 1 where the hops' plate was."""
        if masks.ndim == 2:
            return self(graph, masks)
        logits = torch.stack([self(graph, one) for one in masks.flatten(end_dim=-3)])
        return logits.unflatten(0, (*masks.shape[:-2], 1))

    def log_prior(self) -> Tensor:
        """Of the weight matrices and the features' noise. Biases have a flat prior."""
        matrices = (weight for weight in self.parameters() if weight.ndim == 2)
        squares = torch.stack([weight.square().sum() for weight in matrices]).sum()
        return self.encoder.noise_log_prior() - self._prior_precision / 2 * squares


class DiffusionNetwork(Network):
    """A two-layer perceptron whose class scores spread over the kept edges.

    A hop is ``H + (Â ⊙ Z) H - diag((D⁻¹Ã ⊙ Z) 1) H``: ``ÂH`` when all edges are kept and ``H``
    when none is. Without the skip it is ``(Â ⊙ Z) H``. Self-loops are always kept.
    """

    masks_self_loops = False

    @property
    def _head_comes_first(self) -> bool:
        """Hops are linear, so whichever is narrower may spread: the scores or the hidden units."""
        return self.head.out_features <= self.head.in_features

    def encode(self, graph: Prepared) -> Tensor:
        return self.encoder(graph.feat, *[self.head.weight.T] * self._head_comes_first)[0]

    def hop(self, index: int, graph: Layer, state: Tensor, mask: Tensor) -> Tensor:
        return graph.diffuse(mask, state) if self.skip else graph.aggregate(mask, 1.0, state)

    def decode(self, state: Tensor) -> Tensor:
        return self.shown(state) + self.head.bias

    def shown(self, state: Tensor) -> Tensor:
        return state if self._head_comes_first else state @ self.head.weight.T


class TwoPathNetwork(DiffusionNetwork):
    """The same, plus a second head whose scores stay at their node.

    A value often depends on a node's features in one way and on its neighbours' in another.
    """

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.own_weight = initial_weight(options.hidden, options.n_classes)

    def encode(self, graph: Prepared) -> Tensor:
        return torch.cat(self.encoder(graph.feat, self.head.weight.T, self.own_weight), dim=1)

    def hop(self, index: int, graph: Layer, state: Tensor, mask: Tensor) -> Tensor:
        spreading, staying = state.chunk(2, dim=1)
        spread = super().hop(index, graph, spreading, mask)
        return torch.cat([spread, staying[: len(spread)]], dim=1)

    def shown(self, state: Tensor) -> Tensor:
        return torch.add(*state.chunk(2, dim=1))


class ConvolutionNetwork(Network):
    """The paper's network: a linear map to the hidden width, Equation 1 at each hop, a head."""

    masks_self_loops = True

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.convs = nn.ModuleList(
            MaskedConv(options.hidden, skip=options.skip, dropout=options.dropout)
            for _ in range(options.truncation)
        )

    def encode(self, graph: Prepared) -> Tensor:
        return self.encoder(graph.feat)[0]

    def hop(self, index: int, graph: Layer, state: Tensor, mask: Tensor) -> Tensor:
        edge_mask, loop_mask = mask.split([graph.edges.n_edges, graph.edges.n_dst])
        conv = cast(MaskedConv, self.convs[index])
        return conv.hop(state, partial(graph.aggregate, edge_mask, loop_mask))

    def decode(self, state: Tensor) -> Tensor:
        return self.head(state)


class LayerNetwork(Network):
    """A linear map to the hidden width, a user's layer at each hop, and a head.

    Self-loops are always kept, so a layer whose hop is off still transforms each node's own state.
    Updates are divided by the root of their number, or the states would grow too fast to train.
    """

    masks_self_loops = False

    def __init__(self, options: Options, make_layer: LayerMaker) -> None:
        super().__init__(options)
        layers = [make_layer(options.hidden) for _ in range(options.truncation)]
        if not isinstance(layers[0], nn.Module):
            raise TypeError(f"hop must return a layer, not a {type(layers[0]).__name__}.")
        self.layers, self._step = ResidualLayers(layers), options.truncation**-0.5
        self.layers.materialise(self.head.weight)

    def encode(self, graph: Prepared) -> Tensor:
        return self.encoder(graph.feat)[0]

    def hop(self, index: int, graph: Layer, state: Tensor, mask: Tensor) -> Tensor:
        mask = F.pad(mask.repeat(2), (0, len(state)), value=1)
        update = self.layers.update(index, graph.listed, state, mask)
        return state.add(update, alpha=self._step) if self.skip else update

    def decode(self, state: Tensor) -> Tensor:
        return self.head(state)

    def is_idle(self, mask: Tensor) -> bool:
        return False

    def without_hops(self, depth: int, graph: Prepared, state: Tensor) -> Tensor:
        for index, layer in enumerate(graph.layers[depth:], start=depth):
            state = self.hop(index, layer, state, torch.zeros_like(layer.edges.weight))
        return state


def make_network(options: Options) -> Network:
    if callable(options.hop):
        return LayerNetwork(options, options.hop)
    if options.hop == "convolution":
        return ConvolutionNetwork(options)
    return TwoPathNetwork(options) if options.has_own_path else DiffusionNetwork(options)
