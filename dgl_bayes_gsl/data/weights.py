"""How much each labelled node counts."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.checks import as_tensor
from dgl_bayes_gsl.data.targets import Labelled
from dgl_bayes_gsl.likelihoods import Likelihood


def weighted(
    labelled: Labelled, likelihood: Likelihood, n_nodes: int, sample_weight: Any, class_weight: Any
) -> Labelled:
    """With the product of both weights, less the nodes whose weight is 0."""
    weight = labelled.weight.double()
    if sample_weight is not None:
        weight = _checked("sample_weight", sample_weight, n_nodes, labelled.ids)
        labelled, weight = labelled.where(weight > 0), weight[weight > 0]
    if class_weight is not None and len(weight):
        by_class = _by_class(class_weight, likelihood.n_outputs)
        weight = weight * likelihood.class_weights(labelled.labels, by_class)
    if not weight.any():
        raise ValueError("sample_weight or class_weight gives every node under a mask weight 0.")
    weight = (weight / weight[weight > 0].mean()).to(labelled.weight)
    return labelled._replace(weight=weight).where(weight > 0)


def _by_class(class_weight: Any, n_classes: int) -> Tensor | None:
    if isinstance(class_weight, str):
        if class_weight != "balanced":
            raise ValueError(f'class_weight must be "balanced" or numbers, not {class_weight!r}.')
        return None
    if isinstance(class_weight, Mapping) or hasattr(class_weight, "to_dict"):  # Or a Series.
        class_weight = dict(class_weight)
        if unknown := class_weight.keys() - range(n_classes):
            raise ValueError(f"class_weight names {unknown.pop()!r}, which is no class.")
        class_weight = [float(class_weight.get(number, 1)) for number in range(n_classes)]
    return _checked("class_weight", class_weight, n_classes, torch.arange(n_classes))


def _checked(name: str, weights: Any, count: int, places: Tensor) -> Tensor:
    weights = as_tensor(weights, name)
    if weights.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} must hold {count} weights, not shape {tuple(weights.shape)}.")
    chosen = weights.flatten().to(places.device, torch.float64)[places]
    invalid = ~(chosen.isfinite() & (chosen >= 0))
    if invalid.any():
        raise ValueError(
            f"{name} must be finite and not negative, but is {float(chosen[invalid][0])} at "
            f"{int(places[invalid][0])}."
        )
    return chosen
