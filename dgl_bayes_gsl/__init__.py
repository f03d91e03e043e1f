"""Bayesian graph structure learning, depth inference and exact Laplace curvature for DGL."""

from dgl_bayes_gsl.curvature.backends import GraphGGN
from dgl_bayes_gsl.curvature.evidence import log_evidence
from dgl_bayes_gsl.curvature.node_model import NodeModel
from dgl_bayes_gsl.depth import DepthGNN
from dgl_bayes_gsl.graph.normalisation import reweight_for_norm
from dgl_bayes_gsl.structure.lag import LAG

__all__ = ["LAG", "DepthGNN", "GraphGGN", "NodeModel", "log_evidence", "reweight_for_norm"]
