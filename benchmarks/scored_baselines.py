"""A GCN and an MLP, searched and stopped on the validation labels, on LAG's own fast kernels."""

import dgl
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import baselines
from benchmarks.datasets import Dataset, Split
from benchmarks.scored_rows import figures
from dgl_bayes_gsl.graph.features import compress, multiply, with_values
from dgl_bayes_gsl.graph.normalisation import degree_scale
from dgl_bayes_gsl.graph.propagation import weighted_sum
from dgl_bayes_gsl.graph.scaling import FeatureScaler
from dgl_bayes_gsl.noise import zero_some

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


class TwoLayers(nn.Module):
    """Kipf and Welling's GCN on a graph with self-loops, or an MLP if that is None."""

    def __init__(
        self, graph: dgl.DGLGraph | None, sizes: tuple[int, int, int], drops_features: bool
    ) -> None:
        super().__init__()
        in_feats, hidden, n_classes = sizes
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(in_feats, hidden)))
        self.last_weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(hidden, n_classes)))
        self.bias, self.last_bias = (nn.Parameter(torch.zeros(n)) for n in (hidden, n_classes))
        self.drops_features = drops_features
        if graph is not None:
            self.edge_weight = degree_scale(graph, torch.ones(graph.num_edges()))

    def forward(self, graph: dgl.DGLGraph | None, feat: Tensor) -> Tensor:
        def spread(state: Tensor) -> Tensor:
            return state if graph is None else weighted_sum(graph, self.edge_weight, state)

        if self.training and self.drops_features:
            values = 2 * (feat.values() if feat.is_sparse_csr else feat)
            zero_some(values, 0.5)
            feat = with_values(feat, values) if feat.is_sparse_csr else values
        hidden = spread(multiply(feat, self.weight)) + self.bias
        if self.training:
            zero_some(hidden, 0.5)
        return spread(hidden.relu_() @ self.last_weight * (1 + self.training)) + self.last_bias


def searched(data: Dataset, graph: dgl.DGLGraph | None, split: Split) -> dict[str, float]:
    """The figures of the setting that is best on the validation labels."""
    layouts = {
        "raw": compress(data.feat),
        "as LAG's": FeatureScaler(data.feat.shape[1])(data.feat),
        "unit length": compress(F.normalize(data.feat)),
    }
    runs = []
    for features, decay, width in SEARCH:
        model = TwoLayers(graph, (data.feat.shape[1], width, data.n_classes), features != "raw")
        logits = baselines.train(
            model, graph, layouts[features], data.labels, split, weight_decay=decay
        )
        setting = {"features": features, "weight_decay": decay, "width": width}
        runs.append(figures(logits.softmax(dim=1), data.labels, split) | setting)
    return max(runs, key=lambda run: run["val"])
