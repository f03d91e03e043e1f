"""Bayesian graph structure learning, depth inference and exact Laplace curvature for DGL."""

from dgl_bayes_gsl.curvature.backends import GraphEF, GraphGGN
from dgl_bayes_gsl.curvature.evidence import log_evidence
from dgl_bayes_gsl.curvature.node_model import NodeModel
from dgl_bayes_gsl.curvature.predictive import node_predictive
from dgl_bayes_gsl.depth import DepthGNN
from dgl_bayes_gsl.graph.normalisation import reweight_for_norm
from dgl_bayes_gsl.structure.lag import LAG

__all__ = [
    "LAG",
    "DepthGNN",
    "GraphEF",
    "GraphGGN",
    "NodeModel",
    "log_evidence",
    "node_predictive",
    "reweight_for_norm",
]
