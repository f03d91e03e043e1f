"""Why one node got its prediction."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from dgl_bayes_gsl.data.graph_data import GraphData
from dgl_bayes_gsl.data.labels import LabelEncoder
from dgl_bayes_gsl.data.nodes import as_index, first
from dgl_bayes_gsl.diagnostics.phrases import called, listed, number, percent, quoted
from dgl_bayes_gsl.diagnostics.removals import Neighbourhood
from dgl_bayes_gsl.diagnostics.report import by_name
from dgl_bayes_gsl.ensemble.ensemble import Predictions
from dgl_bayes_gsl.features.blocks import KnownLabels
from dgl_bayes_gsl.gp.model import MAX_LABELS_FOR_KERNEL
from dgl_bayes_gsl.gp.posterior import NODES_AT_ONCE, label_weights
from dgl_bayes_gsl.likelihoods import Values

# A sentence names so many contributions, if they are at least this share of the largest of all.
_NAMED, _NOTABLE = 3, 0.05


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """It prints as sentences. Each Series holds signed contributions, the greatest first.

    A contribution is what the prediction loses without one thing: in the log odds of a class, or in
    a target's unit. Things can stand in for each other, so the contributions need not add up.

    Attributes:
        node: Its key or row.
        output: The class, label or target that is explained.
        prediction: The probability of that class, or that target's value.
        columns: Against the median, the average category or an empty text. A column of another
            table or of edges goes by a pair, and is made typical in all rows near the node.
        relations: Against the node's edges of that relation or type saying nothing about it.
        neighbours: Against it having no edge to that node. Among linked tables, a neighbour goes by
            its table and its key.
        labels: What each training label adds, by the weight that the Gaussian process gives it.
    """

    node: Any
    output: Any
    prediction: float
    is_probability: bool
    columns: pd.Series
    relations: pd.Series
    neighbours: pd.Series
    labels: pd.Series

    def __repr__(self) -> str:
        if self.is_probability:
            chance = "over 99 %" if self.prediction > 0.995 else percent(self.prediction)
            lines = [f"The chance of {self.output} at node {self.node} is {chance}."]
            verbs = "speak{} for it", "speak{} against it"
        else:
            target = f" of {self.output}" * isinstance(self.output, str)
            lines = [f"The prediction{target} at node {self.node} is {number(self.prediction)}."]
            verbs = "raise{} it", "lower{} it"
        if self.node in self.labels.index:
            lines.append("The node is labelled, so the model has seen its label.")
        least = _NOTABLE * max((part.abs().max() for part in self._parts.values()), default=0)
        for title, part in self._parts.items():
            name = quoted if title in ("Columns", "Relations") else called
            for verb, own in zip(
                verbs, (part[part > least], part[part < -least][::-1]), strict=True
            ):
                if named := [f"{name(k)} ({self._signed(v)})" for k, v in own.head(_NAMED).items()]:
                    is_one = len(named) == 1
                    noun = title.lower().removesuffix("s" * is_one)
                    lines.append(f"The {noun} {listed(named)} {verb.format('s' * is_one)}.")
        return "\n".join([*lines, f"Each figure is what that one thing adds to {self._unit}."])

    def plot(self, axes: Any = None) -> Any:
        """Draw the largest contributions of each kind that has any, and return the axes."""
        from dgl_bayes_gsl.diagnostics.bars import contributions_plot  # matplotlib is optional.

        return contributions_plot(
            self._parts or {"Columns": self.columns}, f"Added to {self._unit}", axes
        )

    @property
    def _parts(self) -> dict[str, pd.Series]:
        parts = {
            "Columns": self.columns,
            "Relations": self.relations if len(self.relations) > 1 else self.relations[:0],
            "Neighbours": self.neighbours,
            "Labelled nodes": self.labels,
        }
        return {title: part for title, part in parts.items() if len(part)}

    @property
    def _unit(self) -> str:
        return f"the log odds of {self.output}" if self.is_probability else "the prediction"

    def _signed(self, value: float) -> str:
        return f"{value:+.2f}" if self.is_probability else "+" * (value > 0) + number(value, 3)


def explain(
    predictions: Predictions, data: GraphData, encoder: LabelEncoder, key: Any, output: Any
) -> Explanation:
    """``predictions`` are on the encoded ``data``, in which ``key`` names a node."""
    if not pd.api.types.is_hashable(key := key.item() if getattr(key, "ndim", 1) == 0 else key):
        raise TypeError(f"node must be one key or row, not a {type(key).__name__}.")
    features, likelihood, names = predictions.features, encoder.likelihood, encoder.names.tolist()
    if output is not None and output not in names:
        raise ValueError(f"output must be one of {names[:20]}, not {output!r}.")
    node = int(features.places[data.target.nodes.rows_named(as_index([key]), "node")])
    is_probability = not isinstance(likelihood, Values)
    own = (predictions.probabilities if is_probability else predictions.decisions)[node]
    column = names.index(output) if output is not None else int(own.argmax()) * is_probability

    def measure(outputs: Tensor) -> Tensor:
        if is_probability:
            return likelihood.predict(outputs.double())[:, column].logit(1e-15)
        return likelihood.in_target_units(outputs)[:, column]

    around, name_of = Neighbourhood(predictions, node), partial(_name, data, features.order)
    kinds = around.columns(), around.relations(), around.neighbours(name_of)
    parts = around.effects([[*kind] for kind in kinds], measure)
    ids, shares = _shares_of_labels(predictions, node)
    stacked = predictions.stacked[node][None]
    added = (measure(stacked) - measure(stacked - shares)).tolist()
    keys = data.target.nodes.names[features.order[ids].numpy()].tolist()
    parts.append(dict(zip(keys, added, strict=True)))
    series = (by_name(part, "contribution").sort_values(ascending=False) for part in parts)
    return Explanation(key, names[column], float(own[column]), is_probability, *series)


def _name(data: GraphData, order: Tensor, node: int) -> Any:
    row = int(order[node])
    table, span = next(entry for entry in data.spans.items() if row < entry[1].stop)
    key = first(data.tables[table].nodes.names[[row - span.start]])
    return (table, key) if data.is_linked else key


def _shares_of_labels(predictions: Predictions, node: int) -> tuple[Tensor, Tensor]:
    """The labelled nodes that are most like this one, and what each adds to its outputs."""
    features, ensemble, likelihood = (
        predictions.features,
        predictions.ensemble,
        predictions.likelihood,
    )
    reference, known = ensemble.reference, ensemble.known
    if len(reference.labels.ids):  # The validation labels come last.
        known = known.where(slice(len(reference.labels.ids)))
    numbers = likelihood.as_numbers(known.labels).float()
    if features.origins is None:
        return known.ids[:0], numbers[:0]
    places = features.places_of(KnownLabels(known.ids, numbers))
    ids, places = (places >= 0).nonzero()[:, 0], places[places >= 0]
    rows_at = partial(reference.process.on, features.blocks(reference.labels))
    posterior, own = rows_at(torch.tensor([node]))
    likeness = torch.cat(
        [posterior.kernel(own, rows_at(part)[1])[0] for part in ids.split(NODES_AT_ONCE)]
    )
    nearest = likeness.argsort(descending=True)[: 2 * MAX_LABELS_FOR_KERNEL]
    ids, places = ids[nearest], places[nearest]
    weights = label_weights(posterior.kernel, own, rows_at(ids)[1], known.weight[places])
    _, slope = reference.doubt(predictions.variance[node][None], likelihood)
    return ids, slope * weights[:, None] * (numbers[places] - numbers.mean(dim=0))
