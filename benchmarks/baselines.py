"""Baselines that are tuned on the validation labels. The networks run on LAG's own fast kernels.

Each takes a ``Dataset`` as ``rows.load`` gives it, and predicts for every node.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import dgl
import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import torch
import torch.nn.functional as F
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize, scale
from torch import Tensor, nn

from benchmarks import networks
from benchmarks.datasets import Dataset, Split
from benchmarks.rows import merit
from dgl_bayes_gsl.data import FeatureScaler, list_edges
from dgl_bayes_gsl.nn.hop import hop
from dgl_bayes_gsl.nn.residual import ResidualSage
from dgl_bayes_gsl.ops.sparse import compress

# The features, the weight decay and the width. All but raw features are dropped in training.
SEARCH = [
    ("raw", 5e-4, 16),
    ("raw", 5e-4, 64),
    ("raw", 5e-3, 64),
    ("as LAG's", 5e-5, 64),
    ("as LAG's", 5e-4, 16),
    ("as LAG's", 5e-4, 64),
    ("unit length", 5e-4, 64),
]
# Measurements, which have hardly a zero, come in any units and are too few to drop.
DENSE_SEARCH = [("standardised", 5e-4, 64), ("standardised", 5e-3, 64)]
N_EIGENVECTORS = 128
# The blocks, the dropout and the weight decay.
SAGE_SEARCH = [(1, 0.5, 5e-3), (2, 0.5, 5e-4), (4, 0.2, 0.0)]
# Trees get this many leading directions of wider features.
TREE_WIDTH = 64


class Fit(NamedTuple):
    predictions: Tensor
    setting: dict[str, Any]


def mlp(data: Dataset, split: Split) -> Fit:
    return _best(_networks(data, None, split), data, split)


def gcn(data: Dataset, split: Split) -> Fit:
    return _best(_networks(data, _graph(data), split), data, split)


def sage(data: Dataset, split: Split) -> Fit:
    def fits() -> Iterator[Fit]:
        graph, feat = list_edges(_graph(data).remove_self_loop(), None), _inputs(data)[-1]
        feat = FeatureScaler(feat.shape[1])(_as_tensor(feat))
        for blocks, dropout, decay in SAGE_SEARCH:
            model = ResidualSage(feat.shape[1], data.n_classes, blocks, dropout)
            predictions = _train(model, graph, feat, data, split, decay)
            yield Fit(predictions, {"blocks": blocks})

    return _best(fits(), data, split)


def propagation(data: Dataset, split: Split) -> Fit:
    """Zhou et al.'s label propagation, for classes."""

    def fits() -> Iterator[Fit]:
        edges = networks.normalised(_graph(data).remove_self_loop())
        known = F.one_hot(data.labels).float() * split.train[:, None]
        for reach in (0.1, 0.5, 0.8, 0.9, 0.99):
            scores = known
            for _ in range(50):
                scores = known.lerp(hop(edges, scores), reach)
            yield Fit(F.normalize(scores + 1e-12, p=1), {"reach": reach})

    return _best(fits(), data, split)


def trees(data: Dataset, split: Split) -> Fit:
    """Extra trees on own and neighbours' features and degrees."""
    kind = ExtraTreesRegressor if data.kind == "regression" else ExtraTreesClassifier
    models = (
        kind(200, min_samples_leaf=leaf, max_features=share, random_state=0)
        for leaf, share in ((1, "sqrt"), (5, "sqrt"), (3, 0.3))
    )
    return _best(_on_table(models, data, split), data, split)


def boosting(data: Dataset, split: Split) -> Fit:
    """Boosted trees on the same columns, for values."""
    models = (
        HistGradientBoostingRegressor(learning_rate=rate, max_depth=depth, random_state=0)
        for rate in (0.05, 0.15)
        for depth in (3, None)
    )
    return _best(_on_table(models, data, split), data, split)


def ridge(data: Dataset, split: Split) -> Fit:
    """Ridge regression on the features."""

    def fits() -> Iterator[Fit]:
        raw = data.feat.toarray().astype(float)
        for features, feat in {"raw": raw, "standardised": scale(raw)}.items():
            for alpha in np.logspace(-2, 5, 15):
                model = Ridge(alpha).fit(feat[split.train], data.labels[split.train].numpy())
                predictions = torch.as_tensor(model.predict(feat))
                yield Fit(predictions, {"features": features, "alpha": alpha})

    return _best(fits(), data, split)


def eigenvectors(data: Dataset, split: Split) -> Fit:
    """A logistic regression for each label, on the graph's leading eigenvectors."""

    def fits() -> Iterator[Fit]:
        vectors, _ = _spectrum(data)
        for features, feat in {"raw": vectors, "unit length": normalize(vectors)}.items():
            for strength in np.logspace(-1, 2, 7):
                model = OneVsRestClassifier(LogisticRegression(C=strength, max_iter=1000))
                model.fit(feat[split.train], data.labels[split.train].numpy())
                predictions = torch.as_tensor(model.predict_proba(feat))
                yield Fit(predictions, {"features": features, "C": strength})

    return _best(fits(), data, split)


def _best(fits: Iterable[Fit], data: Dataset, split: Split) -> Fit:
    return max(fits, key=lambda fit: merit(fit.predictions, data.labels, split.val))


def _networks(data: Dataset, graph: dgl.DGLGraph | None, split: Split) -> Iterator[Fit]:
    for feat in _inputs(data):
        layouts = {
            "raw": _as_tensor(feat),
            "as LAG's": FeatureScaler(feat.shape[1])(_as_tensor(feat)),
            "unit length": _as_tensor(normalize(feat)),
        }
        search = SEARCH
        if feat is data.feat and feat.nnz > 0.9 * np.prod(feat.shape):
            layouts["standardised"] = torch.as_tensor(scale(feat.toarray().astype(float))).float()
            search = SEARCH + DENSE_SEARCH
        for features, decay, width in search:
            drops_features = features not in ("raw", "standardised")
            model = networks.TwoLayers(
                graph, (feat.shape[1], width, data.n_classes), drops_features
            )
            setting = {"features": features, "weight_decay": decay, "width": width}
            yield Fit(_train(model, graph, layouts[features], data, split, decay), setting)


def _train(
    model: nn.Module, graph: Any, feat: Tensor, data: Dataset, split: Split, decay: float
) -> Tensor:
    loss, link = _loss_and_link(data, split)

    def score(outputs: Tensor, labels: Tensor, mask: Tensor) -> float:
        return merit(link(outputs), labels, mask)

    options = {"weight_decay": decay, "loss": loss, "score": score}
    return link(networks.train(model, graph, feat, data.labels, split, **options))


def _on_table(models: Iterable[Any], data: Dataset, split: Split) -> Iterator[Fit]:
    adjacency = _graph(data).remove_self_loop().adj_external(scipy_fmt="csr").astype(float)
    own = np.log1p(adjacency.sum(axis=1).A)
    if data.feat is not None and data.feat.shape[1] > TREE_WIDTH:
        directions = TruncatedSVD(TREE_WIDTH, random_state=0).fit_transform(normalize(data.feat))
        own = np.hstack([own, directions])
    elif data.feat is not None:
        own = np.hstack([own, data.feat.toarray()])
    mean = normalize(adjacency, "l1")
    tables = [np.hstack([own, mean @ own, mean @ (mean @ own)])]
    if data.feat is not None and data.feat.shape[1] > TREE_WIDTH:  # Single words may tell more.
        tables.append(scipy.sparse.hstack([data.feat, tables[0]], "csr", "float32"))
    for model in models:
        for table in tables if getattr(model, "max_features", None) == "sqrt" else tables[:1]:
            model.fit(table[split.train.numpy()], data.labels[split.train].numpy())
            if data.kind == "regression":
                predictions = model.predict(table)
            else:
                predictions = np.zeros((len(own), data.n_classes))
                predictions[:, model.classes_] = model.predict_proba(table)
            yield Fit(torch.as_tensor(predictions), {"columns": table.shape[1]})


def _loss_and_link(
    data: Dataset, split: Split
) -> tuple[Callable[[Tensor, Tensor], Tensor], Callable[[Tensor], Tensor]]:
    """The loss of a network's outputs, and what turns them into predictions."""
    if data.kind == "classes":
        return F.cross_entropy, partial(torch.softmax, dim=1)
    if data.kind == "multilabel":
        # Summed over a node's labels: against their mean, weight decay would prevail.
        total = partial(F.binary_cross_entropy_with_logits, reduction="sum")
        return lambda logits, flags: total(logits, flags.float()) / len(flags), torch.sigmoid
    std, mean = torch.std_mean(data.labels[split.train])
    return (
        lambda outputs, values: F.mse_loss(outputs[:, 0], (values - mean) / std),
        lambda outputs: mean + std * outputs[:, 0],
    )


def _inputs(data: Dataset) -> list[scipy.sparse.csr_matrix]:
    """The features. In their absence, one-hot node ids, and eigenvectors with the degree."""
    if data.feat is not None:
        return [data.feat]
    vectors, degree = _spectrum(data)
    spectral = np.column_stack([vectors, scale(np.log1p(degree))])
    return [scipy.sparse.identity(len(degree), format="csr"), scipy.sparse.csr_matrix(spectral)]


def _spectrum(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The normalised adjacency's leading eigenvectors, at mean square row length 1, and degrees."""
    adjacency = _graph(data).remove_self_loop().adj_external(scipy_fmt="csr").astype(float)
    degree = adjacency.sum(axis=1).A1
    # Adding the mean degree keeps the vectors from settling on small, loosely attached parts.
    factor = scipy.sparse.diags((degree + degree.mean()) ** -0.5)
    start = np.random.default_rng(0).random(len(degree))
    _, vectors = scipy.sparse.linalg.eigsh(
        factor @ adjacency @ factor, N_EIGENVECTORS, which="LA", v0=start
    )
    return vectors * (len(degree) / N_EIGENVECTORS) ** 0.5, degree


def _graph(data: Dataset) -> dgl.DGLGraph:
    edges = data.graph
    if edges is None:
        feat = data.feat.toarray()
        edges = np.stack(kneighbors_graph(feat, data.k, metric="cosine").nonzero())
        # A row of zeros has no direction, and so no neighbours.
        edges = torch.as_tensor(edges[:, feat.any(axis=1)[edges].all(axis=0)]).long()
    return networks.undirected_with_loops(dgl.graph(tuple(edges), num_nodes=len(data.labels)))


def _as_tensor(feat: scipy.sparse.csr_matrix) -> Tensor:
    feat = feat.sorted_indices()
    places = (torch.as_tensor(part).long() for part in (feat.indptr, feat.indices))
    values = torch.as_tensor(feat.data).float()
    return compress(torch.sparse_csr_tensor(*places, values, feat.shape, check_invariants=True))
