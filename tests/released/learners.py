"""The calls that wrote the released learners. They stand for users' code."""

from dataclasses import dataclass, field

import dgl
import scipy.sparse
import torch
from dgl.dataloading import MultiLayerFullNeighborSampler, NeighborSampler
from dgl.nn import GraphConv

from dgl_bayes_gsl import LAG, DepthGNN, LaplaceGNN
from tests.released.files import FOLDER, arrays_in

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
    """A constructor call and a fit. ``feat`` and ``labels`` name arrays of ``data.npz``."""

    learner: type
    options: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    feat: str | None = "dense"
    labels: str = "classes"
    has_graph: bool = True
    weighted: bool = False
    validated: bool = False
    own_network: bool = False
    # Whether the graph holds weights, which formats 1 and 2 did not read.
    own_weight: bool = False
    fanouts: tuple = ()

    def data(self):
        """The data arguments of ``fit``, by name."""
        arrays = {k: torch.tensor(array) for k, array in arrays_in(FOLDER / "data.npz").items()}
        arrays["values"] = arrays["dense"][:, :N_CLASSES]
        graph, feat = dgl.graph(tuple(arrays["edges"]), num_nodes=N_NODES), arrays.get(self.feat)
        if self.own_weight:
            graph.edata["weight"] = arrays["edge_weight"].flip(0)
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
        in_feats = {"words": N_WORDS, "dense": N_DENSE, None: 0}[self.feat]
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
        if self.has_graph and self.options.get("edges") != "binary":
            found["predict on a grown graph"] = model.predict(*_grown(*inputs))
        if self.fanouts:
            sampler = MultiLayerFullNeighborSampler(len(self.fanouts))
            found["predict in batches"] = model.predict(*inputs, sampler=sampler, batch_size=20)
        return found | (_structure if self.learner is LAG else _depth)(model, inputs)

    def _own_parts(self):
        return {"gnn": OwnNetwork()} if self.own_network else {}


class LaplaceCase(Case):
    """A trained network of the user's, which ``torch.save`` stores with its calibration."""

    def fit(self):
        data, network = self.data(), OwnNetwork()
        optimiser, train = torch.optim.Adam(network.parameters(), 0.05), data["train_mask"]
        for _ in range(30):
            optimiser.zero_grad()
            logits = network(*self.inputs())
            torch.nn.functional.cross_entropy(logits[train], data["labels"][train]).backward()
            optimiser.step()
        return LaplaceGNN(network).fit(**data)

    def data(self):
        """``GraphConv`` needs an edge into each node."""
        data = super().data()
        data["graph"] = data["graph"].add_self_loop()
        if self.weighted:
            data["edge_weight"] = torch.cat([data["edge_weight"], torch.ones(N_NODES)])
        return data

    def answers(self, model):
        inputs = self.inputs()
        entropy, information = model.uncertainty(*inputs, seed=7)
        return {"predict": model.predict(*inputs), "entropy": entropy, "information": information}


def _grown(graph, feat, edge_weight):
    """With a chain of six more nodes, whose features are faint."""
    added = torch.arange(N_NODES, N_NODES + 6)
    graph = dgl.add_edges(graph, torch.cat([torch.tensor([0]), added[:-1]]), added)
    if feat is not None:
        feat = torch.tensor(feat.toarray()) if scipy.sparse.issparse(feat) else feat
        feat = torch.cat([feat, (feat[:6] + feat[1:7] + feat[2:8]) / 3])
    return graph, feat, None if edge_weight is None else torch.cat([edge_weight, torch.ones(6)])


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
        found["least trust"] = model.suspicious_edges(
            *inputs[:2], k=10, edge_weight=inputs[2]
        ).trust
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
    "lag_own_weight": Case(LAG, {}, {"epochs": 20}, own_weight=True),
    "lag_no_features": Case(LAG, {"hidden": 8}, {"epochs": 10}, feat=None),
    "binary_own_network": Case(
        LAG, {"edges": "binary"}, {"epochs": 10, "lr": 0.05, "steps": 2}, own_network=True
    ),
    "depth_own_weight": Case(DepthGNN, {}, {"epochs": 20, "lr": 0.05}, own_weight=True),
    "depth_values": Case(
        DepthGNN,
        {"truncation": 3, "hidden": 8, "likelihood": "regression"},
        {"epochs": 20, "lr": 0.05},
        feat=None,
        labels="values",
    ),
}
LAPLACE_CASES = {
    "laplace_gnn": LaplaceCase(LaplaceGNN, weighted=True, validated=True),
    "laplace_gnn_own_weight": LaplaceCase(LaplaceGNN, own_weight=True),
}
