"""Infer how many hops a model of nodes needs, with a stick-breaking beta-Bernoulli process."""

from dgl_bayes_gsl.depth.adaptive import AdaptiveDepth
from dgl_bayes_gsl.depth.conv import MaskedConv
from dgl_bayes_gsl.depth.gnn import DepthGNN
from dgl_bayes_gsl.training.consistency import Consistency

__all__ = ["AdaptiveDepth", "Consistency", "DepthGNN", "MaskedConv"]
