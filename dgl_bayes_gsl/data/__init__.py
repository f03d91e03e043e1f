"""What users bring, checked: a graph, features and targets."""

from dgl_bayes_gsl.data.adapters import (
    Listed,
    OwnWeight,
    adapter,
    adapter_for,
    given_or_own,
    is_graph,
    own_weight,
)
from dgl_bayes_gsl.data.batches import Batch, Batching, Sampler, sample_batch
from dgl_bayes_gsl.data.embedding import Embedding
from dgl_bayes_gsl.data.features import as_data, read_features
from dgl_bayes_gsl.data.graph import Block, Graph
from dgl_bayes_gsl.data.inputs import Inputs, list_edges, read_graph, strengths
from dgl_bayes_gsl.data.positions import N_ROLE_COLUMNS, Positions
from dgl_bayes_gsl.data.scaling import FeatureScaler, Scaling
from dgl_bayes_gsl.data.targets import Labelled, Targets, as_ids, read_labels
from dgl_bayes_gsl.data.weighted_edge_index import WeightedEdgeIndex
