"""Infer how many hops a node classifier needs, with a stick-breaking beta-Bernoulli process."""

from dgl_bayes_gsl.consistency import Consistency
from dgl_bayes_gsl.depth.conv import MaskedConv
from dgl_bayes_gsl.depth.gnn import DepthGNN

__all__ = ["Consistency", "DepthGNN", "MaskedConv"]
