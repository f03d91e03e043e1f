"""LAG: learn the graph by maximising the Laplace evidence."""

from dgl_bayes_gsl.structure.scorer import Pairs

__all__ = ["Pairs"]
