"""An estimator's input as nodes and edges are added to it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd
from torch import Tensor

from dgl_bayes_gsl.data.additions import first_ends, read_additions
from dgl_bayes_gsl.data.graph_data import GraphData
from dgl_bayes_gsl.data.nodes import first
from dgl_bayes_gsl.data.relations import End
from dgl_bayes_gsl.ensemble.ensemble import Predictions
from dgl_bayes_gsl.ensemble.local import Growing
from dgl_bayes_gsl.estimators.base import NodeEstimator


@dataclass(frozen=True)
class GrowingInput:
    """Adding gives a new one, so a thread that predicts never sees half of an addition.

    Attributes:
        data: What the schema has read of ``graph`` and its tables.
        ends: For each table, its own keys and the added ones.
    """

    model: NodeEstimator
    graph: Any
    data: GraphData
    ends: dict[str, End]
    growing: Growing

    @classmethod
    def of(cls, model: NodeEstimator, graph: Any, feat: Any, edge_weight: Any) -> Self:
        with model._answer(graph, feat, edge_weight) as answer:
            growing = Growing.of(answer.predictions)
        data = model.schema_.read(graph, feat, edge_weight, model.feature_encoder_.nodes.keys[0])
        ends = first_ends(model.schema_, answer.data)
        return cls(model, graph, data, ends, growing)

    def plus(self, edges: Any, rows: Any, edge_weight: Any) -> Self:
        known = self.model.schema_, self.data, self.graph, self.ends
        added, ends = read_additions(*known, edges, rows, edge_weight)
        growing = self.growing.plus(self.model.feature_encoder_.encode(added))
        return replace(self, ends=ends, growing=growing)

    def at(self, keys: pd.Index) -> tuple[Predictions, Tensor]:
        """Predictions that include these nodes, and their rows there."""
        table, end = next(iter(self.ends.items()))
        rows = end._replace(drops_unknown=True).rows(keys, "X")
        if len(unknown := keys[rows.numpy() < 0]):
            raise ValueError(
                f"X names {first(unknown)!r}, which is none of the {end.n_rows} nodes."
            )
        return self.growing.at(self.growing.grown.ids_of(table, rows))
