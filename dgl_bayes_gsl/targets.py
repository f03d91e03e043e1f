"""What differs between one class a node and any number of labels a node."""

from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from dgl_bayes_gsl.graph.inputs import Labelled, as_tensor, class_labels_at


class Classes:
    """One of ``n_classes`` classes a node."""

    multilabel = False

    def read(self, labels: Any, ids: Tensor, n_nodes: int, n_classes: int) -> Labelled:
        return class_labels_at(labels, ids, n_nodes, n_classes)

    def likelihood(self, logits: Tensor) -> dist.TorchDistribution:
        return dist.Categorical(logits=logits, validate_args=False)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=-1)

    def log_outcomes(self, logits: Tensor) -> Tensor:
        """``(..., N, questions, answers)`` log probabilities: here one question a node."""
        return logits.log_softmax(dim=-1).unsqueeze(-2)

    def accuracy(self, logits: Tensor, labels: Tensor) -> float:
        return float((logits.argmax(dim=-1) == labels).double().mean())

    def distance(self, probs: Tensor, other: Tensor) -> Tensor:
        """The total variation distance at each node."""
        return (probs - other).abs().sum(dim=-1) / 2


class Labels:
    """``n_classes`` independent yes-or-no labels a node."""

    multilabel = True

    def read(self, labels: Any, ids: Tensor, n_nodes: int, n_classes: int) -> Labelled:
        labels = as_tensor(labels, "labels")
        if labels.shape == (n_nodes,) and n_classes == 1:
            labels = labels[:, None]
        if labels.shape != (n_nodes, n_classes):
            raise ValueError(
                f"This model is multi-label, so labels must have shape ({n_nodes}, {n_classes}), "
                f"not {tuple(labels.shape)}."
            )
        chosen = labels[ids.to(labels.device)].to(ids.device)
        invalid = ((chosen != 0) & (chosen != 1)).any(dim=1)
        if invalid.any():
            raise ValueError(
                f"labels must be 0 or 1 under a mask, and are not at node {int(ids[invalid][0])}."
            )
        return Labelled(ids, chosen.float())

    def likelihood(self, logits: Tensor) -> dist.TorchDistribution:
        return dist.Bernoulli(logits=logits, validate_args=False).to_event(1)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def log_outcomes(self, logits: Tensor) -> Tensor:
        """``(..., N, questions, answers)`` log probabilities: no and yes for each label."""
        return torch.nn.functional.logsigmoid(torch.stack([-logits, logits], dim=-1))

    def accuracy(self, logits: Tensor, labels: Tensor) -> float:
        return float(((logits > 0) == labels).double().mean())

    def distance(self, probs: Tensor, other: Tensor) -> Tensor:
        """The total variation distance at each node, averaged over its labels."""
        return (probs - other).abs().mean(dim=-1)


Target = Classes | Labels


def target_for(multilabel: bool) -> Target:
    return Labels() if multilabel else Classes()


def looks_multilabel(labels: Any, ids: Tensor, n_nodes: int, n_classes: int) -> bool:
    """Whether ``labels`` has a column for each class. One-hot rows could mean either."""
    labels = as_tensor(labels, "labels")
    if labels.shape != (n_nodes, n_classes):
        return False
    if (labels[ids.to(labels.device)].sum(dim=1) == 1).all():
        raise ValueError(
            "labels is one-hot. Pass labels.argmax(dim=1) for one class a node, or make the "
            "model with multilabel=True."
        )
    return True
