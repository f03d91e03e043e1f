"""The calls that wrote the released estimators. They stand for users' code."""

import dataclasses
from dataclasses import dataclass

import dgl
import networkx as nx
import numpy as np
import pandas as pd
import scipy.sparse
import torch
from torch_geometric.data import Data

from dgl_bayes_gsl import NodeClassifier, NodeRegressor
from tests.released.files import FOLDER, arrays_in

# ``nodes.npz`` has three graphs in a row: the fitted nodes, some added ones, and an unrelated part.
N_FITTED, N_GROWN, N_ALL, N_LABELS = 140, 156, 206, 36
SPANS = {"fitted": (0, N_FITTED), "grown": (0, N_GROWN), "other": (N_GROWN, N_ALL)}
EVERY_MEMBER = (
    *("lag", "depth", "process", "trusted_process", "trees", "residual"),
    *("process_no_graph", "trees_no_graph"),
)


@dataclass(frozen=True)
class Case:
    """Every graph holds weights of its own. Only an ``edge_weight`` made format 2 read any."""

    labels: str
    feat: str | None
    graph: str | None
    members: tuple | None = None
    edge_weight: str | None = None
    validated: bool = False

    @property
    def estimator(self):
        return NodeRegressor if "value" in self.labels else NodeClassifier

    def inputs(self, span="fitted"):
        arrays, rows = arrays_in(FOLDER / "nodes.npz"), slice(*SPANS[span])
        is_inside = ((arrays["edges"] >= rows.start) & (arrays["edges"] < rows.stop)).all(axis=0)
        edges, weight = arrays["edges"][:, is_inside] - rows.start, arrays["weight"][is_inside]
        keys = pd.Index([f"n{row:03}" for row in range(*SPANS[span])], name="key")
        graph = self.graph and _GRAPHS[self.graph](edges, weight, keys)
        if self.feat == "table":
            return graph, _table(arrays["dense"][rows], keys)
        feat = self.feat and arrays[self.feat][rows]
        return graph, scipy.sparse.csr_array(feat) if self.feat == "words" else feat

    def fit(self):
        labels, rows = arrays_in(FOLDER / "nodes.npz")[self.labels][:N_FITTED], np.arange(N_FITTED)
        masks = rows < N_LABELS, (rows // N_LABELS == 1) if self.validated else None
        model = self.estimator(self.members, random_state=0, progress=False)
        return model.fit(*self.inputs(), labels, *masks, edge_weight=self.edge_weight)

    def answers(self, model):
        """All that a fitted estimator says, as arrays."""
        found = _flat("report", dataclasses.asdict(model.report()))
        found |= _flat("doubtful", model.doubtful_labels(12)._asdict())
        for span in SPANS:
            found |= _flat(span, self._answers_on(model, span))
        return found

    def _answers_on(self, model, span):
        def ask(method, *arguments, **options):
            return getattr(model, method)(*inputs, *arguments, **options, edge_weight=weight)

        inputs, weight = self.inputs(span), self.edge_weight
        found = {"uncertainty": ask("uncertainty")._asdict(), "next": ask("next_to_label", 4)}
        if self.estimator is NodeRegressor:
            found["predict"], found["deviations"] = ask("predict", return_std=True)
            found["intervals"] = ask("predict_interval", 0.8)
        else:
            found |= {"predict": ask("predict"), "probabilities": ask("predict_proba")}
            found["sets"] = ask("predict_set", 0.8)
            found["sets by class"] = ask("predict_set", 0.8, per_class=True)
        if self.graph and (self.feat or span != "other"):
            # The order among equally trusted edges is not promised.
            edges = ask("suspicious_edges")._asdict()
            order = np.argsort(edges["ids"])
            found["suspicious"] = {name: part[order] for name, part in edges.items()}
        return found


def _table(dense, keys):
    """Numbers with and without gaps, a category and a date."""
    table = pd.DataFrame(dense, keys, list("abcde"))
    return table.assign(
        c=np.where(table["c"] > 0.7, "high", "low"),
        d=table["d"].where(table["d"] < 1),
        e=pd.Timestamp("2020-01-01") + pd.to_timedelta((100 * table["e"]).round(), "D"),
    )


def _edge_table(edges, weight, keys):
    ends = {"from": keys[edges[0]], "to": keys[edges[1]]}
    return pd.DataFrame(ends | {"weight": weight, "minutes": 1 / weight})


def _dgl(edges, weight, keys):
    graph = dgl.graph(tuple(edges), num_nodes=len(keys))
    graph.edata["weight"] = torch.tensor(weight)
    return graph


def _pyg(edges, weight, keys):
    edges, weight = torch.tensor(edges), torch.tensor(weight)
    return Data(edge_index=edges, edge_weight=weight, num_nodes=len(keys))


def _networkx(edges, weight, keys):
    graph = nx.empty_graph(keys)
    graph.add_weighted_edges_from(zip(keys[edges[0]], keys[edges[1]], weight.tolist(), strict=True))
    return graph


def _flat(name, value):
    if isinstance(value, dict):
        return {k: v for key in value for k, v in _flat(f"{name}, {key}", value[key]).items()}
    array = np.asarray(value)
    return {name: array.astype(str) if array.dtype == object else array}


_GRAPHS = {"table": _edge_table, "dgl": _dgl, "pyg": _pyg, "networkx": _networkx}

CASES = {
    "classes_table": Case("classes", "table", "table", EVERY_MEMBER),
    "classes_words": Case("classes", "words", "pyg", EVERY_MEMBER),
    "classes_no_features": Case("classes", None, "networkx", validated=True),
    "values_table": Case("values", "table", "table", EVERY_MEMBER, edge_weight="minutes"),
    "value_no_graph": Case("value", "words", None, ("process", "trees")),
    "labels_dense": Case("tags", "dense", "dgl", EVERY_MEMBER, validated=True),
    "labels_no_features": Case("tags", None, "dgl", EVERY_MEMBER[:6]),
}
