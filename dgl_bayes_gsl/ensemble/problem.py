"""A fit's input once it has been read and encoded."""

from typing import NamedTuple, Self

import numpy as np

from dgl_bayes_gsl.data import Targets
from dgl_bayes_gsl.data.graph_data import GraphData
from dgl_bayes_gsl.data.labelled_nodes import Labelling, read_groups, read_targets
from dgl_bayes_gsl.data.labels import LabelEncoder
from dgl_bayes_gsl.data.schema import Schema
from dgl_bayes_gsl.features.encoder import FeatureEncoder
from dgl_bayes_gsl.features.features import Features


class Problem(NamedTuple):
    """``groups`` are those of the training labels. On Dask, ``data`` is a sample of the nodes."""

    schema: Schema
    label_encoder: LabelEncoder
    data: GraphData
    features: Features
    targets: Targets
    groups: np.ndarray | None
    n_unused_labels: int = 0

    @classmethod
    def in_memory(cls, schema: Schema, data: GraphData, given: Labelling, seed: int) -> Self:
        label_encoder, targets = read_targets(nodes := data.target.nodes, given)
        schema, data = schema.without_leaks(data, given.labels, targets.known().ids)
        groups = read_groups(nodes, given.groups, targets.train.ids)
        encoder, data = FeatureEncoder.fit(data, targets.train.ids, seed)
        return cls(schema, label_encoder, data, encoder.features(data), targets, groups)
