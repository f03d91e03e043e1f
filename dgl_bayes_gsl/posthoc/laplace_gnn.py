"""Calibrated predictions and uncertainty for a network that the user has trained."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from dgl_bayes_gsl.checks import as_tensor, check_count
from dgl_bayes_gsl.curvature.id_model import IdModel
from dgl_bayes_gsl.curvature.node_model import NodeModel
from dgl_bayes_gsl.curvature.probes import GraphProbes
from dgl_bayes_gsl.curvature.trial import copied
from dgl_bayes_gsl.data import Labelled, Targets, list_edges, own_weight, read_features, read_labels
from dgl_bayes_gsl.data.targets import as_split
from dgl_bayes_gsl.likelihoods.base import Uncertainty
from dgl_bayes_gsl.likelihoods.discrete import Classes
from dgl_bayes_gsl.posthoc.accuracy import AccuracyEstimator
from dgl_bayes_gsl.posthoc.retraining import Retraining
from dgl_bayes_gsl.posthoc.surrogate import Surrogate, linear_surrogate
from dgl_bayes_gsl.randomness import seeded

# The unlabelled nodes at which the network's accuracy is estimated.
_UNLABELLED_NODES = 2000
# So many validation labels measure its accuracy with no help from the training labels.
_ENOUGH_VALIDATION = 100
# A copy learns logits of about this deviation, whatever factor the network's have.
_USUAL_SPREAD = 1.0, 10.0
_PROBES, _EVIDENCE_STEPS = 16, 50
# A draw is the slope along this share of the way to a sampled weight: the linearised network's.
_STEP = 1e-2
# A node's variance is taken from so many draws. The floor under it is a multiple of the median.
_DRAWS, _LEAST_FLOOR, _MOST_FLOOR = 32, 0.1, 10.0


class _Logits(IdModel):
    """A classifier's outputs as logits times ``scale``, with a column for each class."""

    def __init__(self, nodes: NodeModel, gives_probabilities: bool, scale: float) -> None:
        super().__init__()
        self.nodes, self.gives_probabilities, self.scale = nodes, gives_probabilities, scale

    def _outputs(self, ids: Tensor) -> Tensor:
        # A draw is a small difference, which half precision would lose.
        with torch.autocast(next(self.parameters()).device.type, enabled=False):
            outputs = self.nodes.rows([None], [ids])[0]
        if not isinstance(outputs, Tensor):
            raise TypeError("gnn must return its logits alone, not a pair.")
        if self.gives_probabilities:
            outputs = torch.cat([1 - outputs, outputs], 1) if outputs.shape[1] == 1 else outputs
            outputs = outputs.clamp(min=torch.finfo(outputs.dtype).tiny).log()
        return F.pad(outputs, (int(outputs.shape[1] == 1), 0)) * self.scale

    @torch.no_grad()
    def of_all(self, moved: dict[Tensor, Tensor] | None = None) -> Tensor:
        """Every node's, with any parameters ``moved``. What the network draws is held fixed."""
        # torch's own tying visits a layer with two names twice, and then fails to restore it.
        values = {
            name: moved[parameter]
            for prefix, layer in self.named_modules()
            for name, parameter in layer.named_parameters(prefix, False, remove_duplicate=False)
            if moved and parameter in moved
        }
        with seeded(0, lends=True):
            ids = torch.arange(self.nodes.count())
            logits = functional_call(self, values, ids, tie_weights=False)
        if not logits.isfinite().all():
            raise ValueError("gnn returns NaN or infinity. Check its weights and its input.")
        return logits

    def changes(self, deviations: dict[str, Tensor], count: int, seed: int) -> Iterator[Tensor]:
        """Draws of what the weights' ``deviations`` add to the linearised network's logits."""
        centre, generator = self.of_all(), torch.Generator().manual_seed(seed)
        for _ in range(count):
            moved: dict[Tensor, Tensor] = {}
            for name, deviation in deviations.items():
                noise = torch.randn(deviation.shape, generator=generator).to(deviation)
                parameter = self.get_parameter(name)
                moved[parameter] = parameter.detach() + _STEP * deviation * noise
            yield (self.of_all(moved) - centre) / _STEP

    def variances(self, deviations: dict[str, Tensor]) -> Tensor:
        """``(N, 1)``: how much a node's logits vary beside each other."""
        squares = (c.var(dim=1, keepdim=True) for c in self.changes(deviations, _DRAWS, seed=0))
        return sum(squares, next(squares)) / _DRAWS


class _Fitted(NamedTuple):
    """The network's copy, how to read its outputs, and its weights' posterior ``deviations``.

    A node's logits are multiplied by ``scale``, and then by ``factor / √(floor + variance)``.
    """

    gnn: nn.Module
    gives_probabilities: bool
    scale: float
    deviations: dict[str, Tensor]
    floor: float
    factor: float
    # A model that an earlier release pickled lacks this, and read nothing of a graph's edge data.
    reads_edge_data: bool = False

    def on(self, graph: Any, feat: Any, edge_weight: Any) -> _Logits:
        nodes = _on(self.gnn, graph, feat, edge_weight)
        if not self.reads_edge_data:
            nodes.call = replace(nodes.call, named={}, weighs=False)
            if edge_weight is None and own_weight(graph) is not None:
                nodes.edge_weight = None
        return _Logits(nodes, self.gives_probabilities, self.scale)

    def calibrated(self, model: _Logits) -> Tensor:
        spread = (self.floor + model.variances(self.deviations)).sqrt()
        return model.of_all() * self.factor / spread


class LaplaceGNN:
    """Calibrates a trained node classifier, and says how much of its doubt is about its weights.

    Each node gets a temperature that grows with its posterior variance, so the predicted classes
    stay the network's. ``fit`` works on a copy: ``gnn`` is left unchanged, and later changes to it
    count from the next ``fit``. With under 100 validation labels, ``fit`` may train up to five
    further copies to learn how often the network is right. ``predict`` costs 34 forward passes in
    eval mode, and ``uncertainty`` twice that. ``torch.save`` stores a fitted model.

    Example:
        >>> import torch
        >>> from torch_geometric.nn import GCN
        >>> from dgl_bayes_gsl import LaplaceGNN
        >>> graph, labels = torch.tensor([[0, 1, 2, 3], [2, 3, 0, 1]]), torch.tensor([0, 1, 0, 1])
        >>> gnn, feat = GCN(2, 4, 2, out_channels=2), torch.eye(2)[labels]  # Train it first.
        >>> LaplaceGNN(gnn).fit(graph, feat, labels, [0, 1]).predict(graph, feat).shape
        torch.Size([4, 2])

    Args:
        gnn: A DGL or PyG network, called as ``NodeModel`` calls it. It returns logits, log
            probabilities or probabilities: a column for each class, or one for two classes. It
            takes any edge features or types from the graph, as ``forward(data)`` or by ``edata``.
    """

    def __init__(self, gnn: nn.Module) -> None:
        if not isinstance(gnn, nn.Module):
            raise TypeError(f"gnn must be a torch.nn.Module, not {type(gnn).__name__}.")
        self.gnn = gnn
        self._fitted: _Fitted | None = None

    @torch.inference_mode(False)
    @torch.no_grad()
    def fit(
        self,
        graph: Any,
        feat: Any,
        labels: Any,
        train_mask: Any,
        val_mask: Any | None = None,
        edge_weight: Any | None = None,
    ) -> Self:
        """Find the posterior and the temperatures.

        Args:
            graph: Any kind of graph, as the network was trained on it.
            feat: Its nodes' features, or None if the network reads none.
            labels: ``(N,)`` classes. Only those under a mask are read.
            train_mask: The nodes that the network was trained on, as flags or ids.
            val_mask: Any other labelled nodes. They make the calibration more exact.
            edge_weight: One weight an edge, which reaches the network as in ``NodeModel``.
        """
        labels, gnn = as_tensor(labels, "labels"), _copied(self.gnn)
        nodes = _on(gnn, graph, feat, edge_weight, len(torch.atleast_1d(labels)))
        model = _Logits(nodes, False, 1.0)
        model.gives_probabilities = _are_probabilities(model.of_all())
        logits = model.of_all()
        likelihood, n_nodes = Classes(logits.shape[1]).to(logits), len(logits)
        train_ids, val_ids = as_split(train_mask, val_mask, n_nodes)
        _check_classes(
            labels, train_ids if val_ids is None else torch.cat([train_ids, val_ids]), logits
        )
        train = read_labels(labels, train_ids, n_nodes, likelihood)
        validation = None if val_ids is None else read_labels(labels, val_ids, n_nodes, likelihood)
        with seeded(0):
            unlabelled = Targets(train, validation, n_nodes).some_unlabelled(_UNLABELLED_NODES)
        if validation is not None and len(validation.ids) >= _ENOUGH_VALIDATION:
            right = logits[validation.ids].argmax(dim=1) == validation.labels
            accuracy = float(right.sum() / (len(right) + 1))  # No network is certain.
        else:
            form = model.gives_probabilities, _usual_scale(logits)

            def on_graph(twin: nn.Module) -> _Logits:
                return _Logits(_on(twin, graph, feat, edge_weight, n_nodes), *form)

            surrogate = _surrogate(nodes, graph, logits, train, unlabelled)
            estimator = AccuracyEstimator(logits, train, unlabelled, surrogate)
            refit = Retraining(gnn, on_graph, train, float(estimator.fitted))
            accuracy = estimator.estimate(refit, sum(p.numel() for p in gnn.parameters()))

        model.scale = _scale_for(logits[unlabelled], accuracy)
        deviations = _deviations(model, train)
        variances = model.variances(deviations)
        floor = _floor_for(model.scale) * float(variances[unlabelled].median()) or 1.0
        moderated = logits * model.scale / (floor + variances).sqrt()
        factor = _scale_for(moderated[unlabelled], accuracy)
        if validation is not None:
            likelihood.calibrate(moderated[None, validation.ids] * factor, *validation[1:])
            factor *= float(likelihood.scale)
        self._fitted = _Fitted(
            gnn, model.gives_probabilities, model.scale, deviations, floor, factor, True
        )
        return self

    def predict(self, graph: Any, feat: Any, edge_weight: Any | None = None) -> Tensor:
        """``(N, C)`` calibrated probabilities, on this graph or any other."""
        return self._state.calibrated(self._state.on(graph, feat, edge_weight)).softmax(dim=1)

    def uncertainty(
        self,
        graph: Any,
        feat: Any,
        edge_weight: Any | None = None,
        *,
        n_samples: int = 32,
        seed: int = 0,
    ) -> Uncertainty:
        """The entropy of ``predict``, and the part of it that is doubt about the weights.

        That part comes from ``n_samples`` draws of the linearised Laplace posterior, which depend
        on ``seed`` alone.
        """
        check_count("n_samples", n_samples, low=2)
        model = self._state.on(graph, feat, edge_weight)
        centre = self._state.calibrated(model)
        draws = centre + torch.stack([*model.changes(self._state.deviations, n_samples, seed)])
        return Classes(centre.shape[1]).uncertainty(draws, centre)

    @property
    def _state(self) -> _Fitted:
        if self._fitted is None:
            raise RuntimeError("This LaplaceGNN is not fitted. Call fit first.")
        return self._fitted


def _check_classes(labels: Tensor, ids: Tensor, logits: Tensor) -> None:
    """Refuse the targets of other tasks. ``read_labels`` explains any other fault."""
    if labels.shape[:1] != logits.shape[:1]:
        return
    known = labels[ids.to(labels.device)].double()
    if known.shape[1:].numel() > 1:
        problem = f"one class for each node, not shape {tuple(labels.shape)}"
    elif (other := known[(known % 1 > 0) | (known >= logits.shape[1])]).numel():
        problem = f"classes from 0 to {logits.shape[1] - 1}, as gnn's outputs are, not {other[0]:g}"
    else:
        return
    raise ValueError(
        f"labels must hold {problem}. LaplaceGNN calibrates classifiers: for several labels a "
        "node, counts or real values, use Laplace on a NodeModel."
    )


def _copied(gnn: nn.Module) -> nn.Module:
    """In eval mode, in at least float32, and with weights for the posterior to cover."""
    gnn = getattr(gnn, "_orig_mod", gnn)  # torch.compile hides how it is called.
    twin = copied(gnn).eval()
    if not any(parameter.requires_grad for parameter in twin.parameters()):
        twin.requires_grad_()
    if (some := next(twin.parameters(), None)) is None:
        raise ValueError("gnn has no parameters, so it has no posterior.")
    return twin if some.dtype == torch.float64 else twin.float()


def _on(gnn: nn.Module, graph: Any, feat: Any, edge_weight: Any, at_least: int = 1) -> NodeModel:
    if feat is None:
        feat = torch.zeros(list_edges(graph, None, at_least=at_least).n_nodes, 0)
    return NodeModel(gnn, graph, feat, edge_weight)


def _are_probabilities(logits: Tensor) -> bool:
    """Whether what was read as logits is a softmax, or beside a column of zeros a sigmoid."""
    is_single = logits.shape[1] == 2 and not logits[:, 0].any()
    adds_up = is_single or bool(((logits.sum(dim=1) - 1).abs() < 1e-3).all())
    return adds_up and bool(((logits >= 0) & (logits <= 1)).all())


def _surrogate(
    nodes: NodeModel, graph: Any, logits: Tensor, train: Labelled, ids: Tensor
) -> Surrogate:
    """A linear model on the edges and any features that the network gets."""
    edges = list_edges(graph, len(logits)).to(logits.device)
    edges = edges.with_weight(logits.new_ones(edges.n_edges))
    feat = nodes.feat.flatten(1) if nodes.feat.ndim > 2 else nodes.feat
    feat = (
        read_features(feat, feat.shape[1], logits)
        if feat.ndim == 2
        else feat.new_zeros(len(feat), 0)
    )
    with seeded(0):
        return linear_surrogate(edges, feat, train, ids, logits.shape[1])


def _usual_scale(logits: Tensor) -> float:
    spread = float(logits.std(dim=1).median()) or 1.0
    return float(np.clip(spread, *_USUAL_SPREAD)) / spread


def _floor_for(scale: float) -> float:
    """The floor, in median variances, at which the probit alone multiplies that node by ``scale``.

    A network that needs no tempering so keeps its probabilities, except at very uncertain nodes.
    """
    return float(np.clip(scale**2 / max(1 - scale**2, 1e-9), _LEAST_FLOOR, _MOST_FLOOR))


def _scale_for(logits: Tensor, accuracy: float) -> float:
    """The factor at which the mean confidence is ``accuracy``."""
    classes = Classes(logits.shape[1]).double()
    classes.claim(logits[None], torch.tensor(1 - accuracy))
    return float(classes.scale)


def _deviations(model: _Logits, train: Labelled) -> dict[str, Tensor]:
    """Each weight's, in the diagonal Laplace posterior whose prior has the most evidence."""
    backend = GraphProbes(model, "classification", n_probes=_PROBES)
    with seeded(0, lends=True):
        curvature = backend.diag(train.ids, train.labels)[1]
    squares = sum(p.square().sum() for p in backend.params) + 1e-30
    prior = curvature.new_ones(())
    for _ in range(_EVIDENCE_STEPS):  # MacKay's fixed point, with at least one weight determined.
        prior = (curvature / (curvature + prior)).sum().clamp(min=1) / squares
    parts = (curvature + prior).rsqrt().split([p.numel() for p in backend.params])
    named = backend.params_dict.items()
    return {name: part.view_as(p) for (name, p), part in zip(named, parts, strict=True)}
