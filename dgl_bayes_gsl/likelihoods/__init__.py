"""What differs between kinds of target. A new kind takes a file and a line in this table."""

from dgl_bayes_gsl.likelihoods.base import Likelihood
from dgl_bayes_gsl.likelihoods.discrete import Classes, Labels

LIKELIHOODS: dict[str, type[Likelihood]] = {"classification": Classes, "multilabel": Labels}
