"""The depth prior around a user's own layers."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.checks import as_tensor, check_choice
from dgl_bayes_gsl.data import (
    FeatureScaler,
    Graph,
    Inputs,
    given_or_own,
    list_edges,
    read_features,
    read_graph,
    strengths,
)
from dgl_bayes_gsl.data.features import as_data
from dgl_bayes_gsl.data.targets import as_node_ids, read_labels
from dgl_bayes_gsl.depth.gains import sticks_for_layers
from dgl_bayes_gsl.depth.layers import ResidualLayers
from dgl_bayes_gsl.depth.options import ProcessOptions
from dgl_bayes_gsl.depth.process import BetaBernoulli
from dgl_bayes_gsl.depth.sites import emit_params, site_name
from dgl_bayes_gsl.likelihoods import LIKELIHOODS
from dgl_bayes_gsl.training.baseline import RidgeBaseline
from dgl_bayes_gsl.training.memo import Memo, SameObjects


class AdaptiveDepth(nn.Module):
    """Your own graph layers, of which a stick-breaking process infers how many may use the graph.

    Layer l turns ``h`` into ``h + relu(layer(masked graph, h))``. Its mask keeps each edge with
    probability π_l = ν_1 ⋯ ν_l, and the sticks ν have a Beta posterior. The graph is taken as it
    is, with its directions, and its self-loops are never masked. So a layer whose hop is off still
    transforms each node's own state.

    Layers with weights fit their training labels at any depth, so those labels keep every hop on.
    To find the depth that the labels need, call ``infer_depth`` before you train.

    Example:
        >>> import torch
        >>> from torch_geometric.nn import SAGEConv
        >>> from dgl_bayes_gsl.depth import AdaptiveDepth
        >>> hops = AdaptiveDepth([SAGEConv(4, 4) for _ in range(3)])
        >>> states = hops(torch.tensor([[0, 1], [1, 2]]), torch.randn(3, 4))
        >>> loss = states.square().sum() + hops.kl()
        >>> len(hops.hop_probabilities())
        3

    Args:
        layers: DGL or PyG layers, one a hop, that return as many columns as they get. The heads of
            an attention layer are concatenated. They need no ``edge_weight`` parameter.
        name: What the names of its Pyro sites, plates and parameters start with.
        alpha: With ``beta``, the sticks' Beta prior. A larger α / (α + β) favours more hops.
        beta: See ``alpha``.
        temperature: The temperature of the relaxed masks.
    """

    is_inferred: Tensor

    def __init__(
        self,
        layers: Iterable[nn.Module],
        name: str = "hops",
        *,
        alpha: float = 2.0,
        beta: float = 1.0,
        temperature: float = 0.1,
    ) -> None:
        super().__init__()
        self.layers = ResidualLayers(layers)
        options = ProcessOptions.of(AdaptiveDepth.__init__, locals(), truncation=len(self.layers))
        self.process = BetaBernoulli(options)
        # A state_dict must bring this along, or further training would turn every hop on.
        self.register_buffer("is_inferred", torch.tensor(False))
        self._recent: Memo[Graph] = Memo()

    def forward(self, graph: Any, h: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Apply the layers under a posterior draw of the masks or, in eval mode, under their means.

        Args:
            graph: Any kind of graph.
            h: ``(N, width)`` node states.
            edge_weight: ``(E,)`` weights, none negative; by default the graph's own, or 1. They
                count in units of their median.
        """
        edges, process = self._edges(graph, h, edge_weight), self._process()
        ones = torch.ones_like(edges.weight)
        if not self.training:
            return self._hops(
                edges, h, (pi.to(h) * ones for pi in process.mean_hop_probabilities())
            )
        hops = process.draw_hop_probabilities()
        return self._hops(edges, h, process.masks(hops, repeat(ones), repeat(None)))

    def kl(self) -> Tensor:
        """The sticks' KL divergence from their prior, to add to a loss summed over the labels."""
        return self._process().kl().to(self.process.sticks.raw_a)

    def infer_depth(
        self,
        graph: Any,
        feat: Any,
        labels: Tensor,
        train_mask: Tensor,
        edge_weight: Tensor | None = None,
        *,
        likelihood: str = "classification",
    ) -> Tensor:
        """Fit the sticks to the labels, freeze them, and return ``hop_probabilities()``.

        Call it before you train the layers. A hop is on as far as it improves the leave-one-out
        predictions of a kernel ridge regression, which reads the graph as undirected.

        Args:
            graph: Any kind of graph.
            feat: The ``(N, D)`` features that your network gets, and not untrained states.
            labels: ``(N,)`` classes, or ``(N, C)`` flags or values; read under the mask.
            train_mask: A boolean mask or node ids.
            edge_weight: ``(E,)`` weights, none negative; by default the graph's own, or 1.
            likelihood: ``"classification"``, ``"multilabel"`` or ``"regression"``.
        """
        check_choice("likelihood", likelihood, LIKELIHOODS)
        sticks, feat = self.process.sticks, as_data(feat, "feat")
        like, labels = sticks.raw_a.detach(), as_tensor(labels, "labels")
        feat = read_features(feat, feat.shape[-1], like)
        edges = read_graph(graph, len(feat), given_or_own(graph, edge_weight), like)
        ids = as_node_ids(train_mask, len(feat), "train_mask")
        n_outputs = labels[0].numel()
        if likelihood == "classification" and len(labels) == len(feat):
            n_outputs = max(2, int(labels[ids.to(labels.device)].nan_to_num().max()) + 1)
        kind = LIKELIHOODS[likelihood](n_outputs).to(like)
        train = read_labels(labels, ids, len(feat), kind)
        kind.adapt(train.labels)
        scaled = FeatureScaler(feat.shape[1]).to(like)(feat)
        inputs = Inputs(edges.undirected().in_median_units(), scaled)
        baseline = RidgeBaseline(inputs, train, kind, len(self.layers))
        sticks.load_state_dict(sticks_for_layers(baseline, kind, self.process.options).state_dict())
        self.is_inferred.fill_(True)
        self._process().zero_grad()
        return self.hop_probabilities()

    def model(self, graph: Any, h: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Apply the layers in a Pyro model, under masks from the prior, and return the new states.

        The sites are ``name/sticks``, which is ``(T, 1)``, and ``name/mask_logits``, which is
        ``(T, E)``. The layers' parameters are registered too. Under P vectorised particles the
        result is ``(P, 1, N, width)``, and ``h`` may have that shape as well.
        """
        edges, process = self._edges(graph, h, edge_weight), self._process()
        self.layers.materialise(h)
        emit_params(self.layers, site_name(process.options.name, "layers"))
        masks = process.sample_sites(
            torch.ones_like(edges.weight), process.sticks.prior()
        ).sigmoid()
        if masks.ndim == h.ndim == 2:
            return self._hops(edges, h, masks)
        masks = masks.unsqueeze(-3)  # The hops' plate leaves a dimension of 1.
        shape = torch.broadcast_shapes(h.shape[:-2], masks.shape[:-2])
        both = (part.expand(*shape, -1, -1).flatten(end_dim=-3) for part in (h, masks))
        particles = [self._hops(edges, *pair) for pair in zip(*both, strict=True)]
        return torch.stack(particles).unflatten(0, shape)

    def guide(self, graph: Any, h: Tensor, edge_weight: Tensor | None = None) -> None:
        """The Pyro guide of ``model``. Of ``h`` it reads only the shape, dtype and device."""
        edges, process = self._edges(graph, h, edge_weight), self._process()
        emit_params(process, site_name(process.options.name, "process"))
        process.sample_sites(torch.ones_like(edges.weight), process.sticks.posterior())

    @torch.no_grad()
    def hop_probabilities(self) -> Tensor:
        """``(len(layers),)`` posterior mean of π."""
        return self.process.mean_hop_probabilities().flatten().to(self.process.sticks.raw_a)

    @torch.no_grad()
    def hop_intervals(self, level: float = 0.9) -> tuple[Tensor, Tensor]:
        """The ``(len(layers),)`` lower and upper ends of π's central credible intervals."""
        lower, upper = self.process.hop_intervals(level).to(self.process.sticks.raw_a)
        return lower, upper

    def _process(self) -> BetaBernoulli:
        """With its sticks frozen once they are inferred, whatever has been loaded or thawed."""
        if self.is_inferred:
            self.process.sticks.requires_grad_(False)
        return self.process

    def _edges(self, graph: Any, h: Tensor, edge_weight: Tensor | None) -> Graph:
        if not (isinstance(h, Tensor) and h.ndim >= 2 and h.is_floating_point()):
            raise TypeError("h must be a floating-point tensor of shape (nodes, width).")
        edges = self._recent.get(
            (SameObjects(graph, edge_weight), h.shape[-2], h.device),
            lambda: list_edges(graph, h.shape[-2], given_or_own(graph, edge_weight)),
        ).to(h.device)
        weight = strengths(edges).to(h)
        # A mask fades a node's messages once they weigh less than one edge, so that is the unit.
        unit = weight[weight > 0].median() if edges.is_weighted and weight.any() else 1
        return edges.with_weight(weight / unit)

    def _hops(self, edges: Graph, h: Tensor, masks: Iterable[Tensor]) -> Tensor:
        is_loop = edges.src == edges.dst
        for index, mask in enumerate(masks):
            h = h + self.layers.update(index, edges, h, mask.masked_fill(is_loop, 1))
        return h
