"""The labels that the other labels speak against most."""

from typing import Any, NamedTuple

import torch

from dgl_bayes_gsl.data.labels import LabelEncoder
from dgl_bayes_gsl.data.nodes import Nodes
from dgl_bayes_gsl.ensemble.ensemble import Ensemble


class DoubtfulLabels(NamedTuple):
    """Labelled nodes, the likeliest mistakes first.

    Attributes:
        ids: Their rows or keys.
        given: Their labels.
        suggested: What the other labels predict for them.
        doubt: The log odds against the given class, or a value's error in standard deviations.
            It is NaN for a label that was never held out. Those come last, and suggest themselves.
    """

    ids: Any
    given: Any
    suggested: Any
    doubt: Any


def doubtful_labels(
    ensemble: Ensemble, encoder: LabelEncoder, nodes: Nodes, k: int | None
) -> DoubtfulLabels:
    """``nodes`` are those of the fit."""
    likelihood, (rows, labels, _) = encoder.likelihood, ensemble.known
    doubt = likelihood.doubt(ensemble.held_out, labels)
    order = doubt.nan_to_num(-torch.inf).argsort(descending=True, stable=True)[:k]
    suggested = ensemble.transductive.conformal.decide(
        ensemble.held_out, ensemble.held_out_scale, likelihood
    )
    suggested[doubt.isnan()] = labels[doubt.isnan()].to(suggested)
    ids = nodes.at(rows[order])
    listed = Nodes(len(ids), None if nodes.keys is None else ids)
    columns = {
        "given": encoder.decode(labels[order]),
        "suggested": encoder.decode(suggested[order]),
    }
    parts = (columns | {"doubt": doubt[order]}).items()
    return DoubtfulLabels(ids, *(listed.named(part, encoder.names, name) for name, part in parts))
