"""The name by which ``structure/bilevel`` imports the ridge baseline."""

from dgl_bayes_gsl.training.baseline import RidgeBaseline

Pilot = RidgeBaseline
