"""What differs between kinds of target. A new kind takes a file and a line in this table."""

from dgl_bayes_gsl.likelihoods.base import Checkable, Likelihood
from dgl_bayes_gsl.likelihoods.discrete import Classes, Labels
from dgl_bayes_gsl.likelihoods.values import Values
from dgl_bayes_gsl.likelihoods.warped import WarpedValues

LIKELIHOODS: dict[str, type[Likelihood]] = {
    "classification": Classes,
    "multilabel": Labels,
    "regression": Values,
}
