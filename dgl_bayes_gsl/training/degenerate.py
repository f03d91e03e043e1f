"""A warning for a fit whose predictions say nothing, with the likeliest cause."""

import warnings

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Labelled
from dgl_bayes_gsl.likelihoods import Likelihood
from dgl_bayes_gsl.ops.sparse import take_rows

# Outputs must fit their own labels better than other nodes' by this share of the loss.
_LEAST_GAIN = 0.01
# Other nodes' outputs must vary by this share of what the labelled nodes' do.
_LEAST_SPREAD = 0.03
_ROWS_COMPARED = 256


def warn_if_degenerate(
    feat: Tensor, train: Labelled, fitted: Tensor, others: Tensor, likelihood: Likelihood
) -> None:
    """``fitted`` holds the outputs of the ``train`` nodes, and ``others`` those of other nodes."""
    shuffled = fitted[torch.randperm(len(fitted), generator=torch.Generator().manual_seed(0))]
    own, blind = (float(train.log_likelihood(likelihood, part)) for part in (fitted, shuffled))
    if len(fitted) > 2 and own - blind <= _LEAST_GAIN * min(abs(blind), len(fitted)):
        symptom = "its predictions do not depend on the nodes' labels, even where it trained"
        otherwise = (
            "It may have too few epochs, or too high an lr, prior_precision or weight_decay."
        )
    elif min(len(others), len(fitted)) > 2 and _spread(others) < _LEAST_SPREAD * _spread(fitted):
        symptom = "it predicts the same for all unlabelled nodes"
        otherwise = "feat may only name the nodes, as one-hot ids do. Pass feat=None instead."
    else:
        return
    cause = _cause(feat, train) or otherwise
    warnings.warn(f"The fit is degenerate: {symptom}. {cause}", stacklevel=1)


def _spread(outputs: Tensor) -> float:
    return float(outputs.var(dim=0).sum().sqrt())


def _cause(feat: Tensor, train: Labelled) -> str | None:
    if (train.labels == train.labels[0]).all():
        return "All training labels are the same."
    rows = take_rows(feat, train.some(_ROWS_COMPARED).ids).to_dense()
    if (rows == rows[0]).all():
        return "feat is the same at the labelled nodes. If only the graph informs, pass feat=None."
    return None
