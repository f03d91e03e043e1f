"""Exact curvature of DGL models: drop-ins for BackPACK's names, and the means to add a rule."""

from dgl_bayes_gsl.curvature.cost import count_pairs
from dgl_bayes_gsl.curvature.extensions import BatchGrad, DiagGGNExact, DiagGGNMC, extend
from dgl_bayes_gsl.curvature.loader import LabelledLoader
from dgl_bayes_gsl.curvature.operation import NoFastRule, Operation
from dgl_bayes_gsl.curvature.probes import GraphProbes
from dgl_bayes_gsl.curvature.rules import register_rule

__all__ = [
    "BatchGrad",
    "DiagGGNExact",
    "DiagGGNMC",
    "GraphProbes",
    "LabelledLoader",
    "NoFastRule",
    "Operation",
    "count_pairs",
    "extend",
    "register_rule",
]
