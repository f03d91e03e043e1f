"""Whether a ``NodeModel``'s network reads edge weights, and whether they reach its messages."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from dgl_bayes_gsl.curvature.id_model import each, tensors_in
from dgl_bayes_gsl.curvature.trial import Trial, some_on
from dgl_bayes_gsl.data import Batching


def needs_weighing(nodes: Any) -> bool:
    """Whether the weights of ``nodes`` must act on its messages. If so, they are checked."""
    signature, layers = nodes.call.signature, nodes.gnn.modules()
    # PyG's ready-made networks all take edge_weight, and some then ignore it.
    may_ignore = any(getattr(layer, "supports_edge_weight", None) is False for layer in layers)
    if signature is None or (signature.weight and not may_ignore):
        return False
    trial = WeighingTrial(nodes)
    if trial.reads_weights():
        return False
    if any((w < 0).any() or w.shape[1:].numel() > 1 for w in tensors_in(nodes.edge_weight)):
        raise ValueError(
            "gnn reads no edge weights, so edge_weight counts each edge in its messages, and must "
            "be one number an edge that is not negative."
        )
    trial.check_weighing()
    return True


class WeighingTrial(Trial):
    """A trial on some random edges or, if the graph has types, on its own."""

    def __init__(self, nodes: Any) -> None:
        super().__init__(nodes.gnn)
        self._nodes = twin = copy.copy(nodes)
        twin._modules, twin._buffers = nodes._modules | {"gnn": self.gnn}, nodes._buffers.copy()
        twin.sampler = [-1] * Batching(nodes.sampler).n_blocks or None
        if nodes.edges is None:
            self.ids = torch.arange(nodes.count())
            self.weight = each(lambda part: some_on(part.detach()), nodes.edge_weight)
        else:
            self.ids, self.edges = self.some_edges(nodes.edges.with_weight(nodes.like))
            self.weight = self.edges.weight

    def reads_weights(self) -> bool:
        """Whether the outputs change with the weights that the network is handed."""
        signature = self._nodes.call.signature
        if signature.form == "edge_index" and signature.weight_keyword is None:
            return False
        first, second = (each(f, self.weight) for f in (lambda w: 1 + w, lambda w: 3 - 2 * w))
        try:
            return self.mismatch(*(partial(self._run, False, w) for w in (first, second))) > 1
        except Exception:  # It may fit only its own edges, and so show no sign of ignoring them.
            return signature.weight_keyword is not None

    def check_weighing(self) -> None:
        """Refuse a network whose messages the weights do not reach."""
        self.check(partial(self._run, True, self.weight), self.run_without_zeros)
        if torch.is_inference_mode_enabled():  # Nothing has a gradient there.
            return
        if not self.depends_on(partial(self._run, True), self.weight):
            raise ValueError(
                "The output of gnn does not depend on the edges that it is given, so their weights "
                "would have no effect. If it keeps an adjacency, let forward take the graph."
            )

    def run_without_zeros(self) -> Any:
        """The network's own outputs, on the edges of weight 1 alone."""
        if self._nodes.edges is not None:
            kept = replace(self.edges.where(self.weight > 0), is_weighted=False)
            return self._run(True, None, kept)
        call = self._nodes.call
        masks = {key: part.flatten() > 0 for key, part in call.by_edge_type(self.weight).items()}
        return self._run(True, None, call.where(masks))

    def _run(self, weighs: bool, weight: Any, other: Any = None) -> Any:
        """On the trial's edges, or on an ``other`` graph or typed call."""
        twin = copy.copy(self._nodes)
        if twin.edges is None:
            twin.call, twin.edge_weight = other or twin.call, weight
        else:
            twin = twin.with_edges(other or self.edges, weight)
        twin.call = replace(twin.call, weighs=weighs)
        return twin(self.ids)
