"""The calls that wrote ``files/`` at commit 7d757fe. They stand for users' code: never edit one."""

from dataclasses import dataclass, field
from pathlib import Path

import dgl
import numpy as np
import scipy.sparse
import torch
from dgl.dataloading import MultiLayerFullNeighborSampler, NeighborSampler
from dgl.nn import GraphConv

from dgl_bayes_gsl import LAG, DepthGNN

FILES = Path(__file__).parent / "files"
N_NODES, N_CLASSES, N_DENSE = 48, 3, 6
# Above 128 columns, LAG projects the features before it compares nodes.
N_WORDS = 132


class OwnNetwork(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = GraphConv(N_DENSE, 8), GraphConv(8, N_CLASSES)

    def forward(self, graph, feat, edge_weight=None):
        hidden = self.first(graph, feat, edge_weight=edge_weight).relu()
        return self.second(graph, hidden, edge_weight=edge_weight)


@dataclass(frozen=True)
class Case:
    """A constructor call and a fit. ``feat`` and ``labels`` name arrays of ``files/data.npz``."""

    learner: type
    options: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    feat: str = "dense"
    labels: str = "classes"
    has_graph: bool = True
    weighted: bool = False
    validated: bool = False
    own_network: bool = False
    fanouts: tuple = ()

    def data(self):
        """The data arguments of ``fit``, by name."""
        with np.load(FILES / "data.npz") as archive:
            arrays = {name: torch.tensor(array) for name, array in archive.items()}
        graph, feat = dgl.graph(tuple(arrays["edges"]), num_nodes=N_NODES), arrays[self.feat]
        return {
            "graph": graph if self.has_graph else None,
            "feat": scipy.sparse.csr_matrix(feat.numpy()) if self.feat == "words" else feat,
            "labels": arrays[self.labels],
            "train_mask": arrays["train_mask"],
            "val_mask": arrays["val_mask"] if self.validated else None,
            "edge_weight": arrays["edge_weight"] if self.weighted else None,
        }

    def inputs(self):
        data = self.data()
        return data["graph"], data["feat"], data["edge_weight"]

    def build(self, **changes):
        in_feats = N_WORDS if self.feat == "words" else N_DENSE
        return self.learner(in_feats, N_CLASSES, **self._own_parts() | self.options | changes)

    def load(self, path):
        return self.learner.load(path, **self._own_parts())

    def fit(self, model, **changes):
        sampler = {"sampler": NeighborSampler(list(self.fanouts))} if self.fanouts else {}
        return model.fit(**self.data() | self.settings | sampler | changes, progress=False)

    @torch.no_grad()
    def answers(self, model):
        """All that a fitted model says about the data, as tensors."""
        inputs = self.inputs()
        found = {"predict": model.predict(*inputs), "logits": model(*inputs)}
        for seed in (0, 7):
            uncertainty = model.uncertainty(*inputs, seed=seed)
            found[f"entropy, seed {seed}"] = uncertainty.entropy
            found[f"mutual_information, seed {seed}"] = uncertainty.mutual_information
        if self.fanouts:
            sampler = MultiLayerFullNeighborSampler(len(self.fanouts))
            found["predict in batches"] = model.predict(*inputs, sampler=sampler, batch_size=20)
        return found | (_structure if self.learner is LAG else _depth)(model, inputs)

    def _own_parts(self):
        return {"gnn": OwnNetwork()} if self.own_network else {}


def _structure(model, inputs):
    """Edges are given by their ends or ids, since their order among equals is not promised."""
    learned = model.learned_graph(*inputs)
    found = {
        f"learned {name}": torch.zeros(N_NODES, N_NODES).index_put(
            learned.edges(), learned.edata[name].float(), accumulate=True
        )
        for name in ("weight", "observed")
    }
    if inputs[0] is not None:
        suspicious = model.suspicious_edges(*inputs[:2], edge_weight=inputs[2])
        by_id = suspicious.ids.argsort()
        for name in ("ids", "src", "dst", "trust"):
            found[f"suspicious {name}"] = getattr(suspicious, name)[by_id]
        found["least trust"] = model.suspicious_edges(*inputs[:2], 10, edge_weight=inputs[2]).trust
    return found


def _depth(model, inputs):
    return {
        "predict_samples": model.predict_samples(*inputs, seed=7)[:2],
        "scope": torch.tensor(model.scope(*inputs)),
        "hop_probabilities": model.hop_probabilities(),
        "hop_intervals": torch.stack(model.hop_intervals()),
        "edge_probabilities": model.edge_probabilities(*inputs),
        "active_hops": model.active_hops(*inputs),
        "last hop_states": model.hop_states(*inputs)[-1],
    }


CASES = {
    "lag_defaults": Case(LAG),
    "lag_words": Case(
        LAG, {"hidden": 4}, {"epochs": 20}, feat="words", weighted=True, validated=True
    ),
    "lag_no_graph": Case(LAG, {}, {"epochs": 20}, has_graph=False),
    "lag_sampler": Case(
        LAG, {"hops": 2, "hidden": 8}, {"epochs": 10, "batch_size": 12}, fanouts=(4, 4)
    ),
    "lag_own_network": Case(
        LAG, {}, {"epochs": 20, "lr": 0.05}, weighted=True, validated=True, own_network=True
    ),
    "binary": Case(LAG, {"edges": "binary"}, {"epochs": 20}),
    "binary_residual": Case(
        LAG,
        {"edges": "binary", "residual": True, "layer_norm": True, "hidden": 8},
        {"epochs": 20, "update_every": 4, "steps": 3, "keep": "val_loss", "calibrate": True},
        weighted=True,
        validated=True,
    ),
    "depth_defaults": Case(DepthGNN),
    "depth_convolution": Case(
        DepthGNN,
        {"truncation": 3, "hop": "convolution", "hidden": 8},
        {"epochs": 30, "lr": 0.05},
        weighted=True,
        validated=True,
    ),
    "depth_multilabel": Case(
        DepthGNN,
        {"truncation": 3, "hidden": 8, "kernel": "polynomial"},
        {"epochs": 30, "lr": 0.05},
        feat="words",
        labels="tags",
        validated=True,
    ),
    "depth_sampler": Case(
        DepthGNN,
        {"truncation": 2, "hidden": 8},
        {"epochs": 10, "lr": 0.05, "batch_size": 12},
        fanouts=(3, 3),
    ),
}
