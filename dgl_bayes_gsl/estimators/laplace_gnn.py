"""This module exists only because released ``torch.save`` files of ``LaplaceGNN`` name it."""

from dgl_bayes_gsl.posthoc.laplace_gnn import LaplaceGNN, _Fitted

__all__ = ["LaplaceGNN", "_Fitted"]
