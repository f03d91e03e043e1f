"""What a fit says about itself, its columns, its graph and its labels."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

_LISTED = 20


class Estimate(NamedTuple):
    """A figure and its 90 % interval. The figure is NaN if no label could be held out."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, repr=False, kw_only=True)
class Report:
    """It prints as sentences. Every figure comes from labels that the members had not seen.

    Attributes:
        score_name: "accuracy" or "R²".
        expected_score: At the unlabelled nodes. Of several labels a node, all must be right.
        graph_gain: The score of the process and the trees with the graph, less theirs without. If
            there is a ``rare_class``, that score is the average precision.
        labels_unlike_rest: Whether the labelled nodes differ from the others. The expected score's
            interval, and the sets and intervals, are then wider.
        scope: The hops that the predictions rest on: blocks that look further add little.
        n_held_out: The labels behind the figures.
        by_class: The share of each class or label that is found, or each target's R².
        roc_auc: With ``average_precision``, None unless a class has under half of an even share.
            They are of the rarer of two classes, or else the mean over the classes.
        rare_class: The rarest of unbalanced classes, which has ``rare_share`` of the labels.
        top_precision: The share of that class among as many nodes that are ranked highest for it.
        rare_coverage: How often 90 % sets hold that class where it is the true one.
        members: The weight of each member that earned any.
        views: The share of each block of features in the Gaussian process's kernel.
        scope_by_relation: The hops that count along each relation or type of edge.
        read_as: How each column was read. Those of other tables than the predicted one go by a
            pair, such as ``("edges", "calls")``. A comma adds what was converted or left out.
        left_out: The members that need the whole graph, and so could not join a fit on Dask.
        n_unused_labels: The labels that such a fit did without, as it takes a sample of very many.
        reliability: For groups of labels with similar predictions: the mean confidence and the
            share that was right, or the first target's mean prediction and mean value.
        confusion: A true class, a predicted class, and how many labels had that pair.
        labels_to_check: The key, the label and the suggestion for a few doubtful labels, as text.
        edges_to_check: The two ends and the trust of the few least trusted edges.
    """

    score_name: str
    expected_score: Estimate
    graph_gain: Estimate
    labels_unlike_rest: bool
    scope: int
    n_held_out: int
    by_class: dict[Any, float]
    roc_auc: float | None = None
    average_precision: float | None = None
    rare_class: Any = None
    rare_share: float | None = None
    top_precision: float | None = None
    rare_coverage: float | None = None
    members: dict[str, float]
    views: dict[str, float]
    scope_by_relation: dict[str, int]
    read_as: dict[Any, str]
    left_out: list[str]
    n_unused_labels: int
    column_losses: dict[Any, float]
    relation_losses: dict[Any, float]
    reliability: list[tuple[float, float]]
    confusion: list[tuple[Any, Any, int]]
    labels_to_check: list[tuple[str, str, str]]
    edges_to_check: list[tuple[str, str, float]]

    @property
    def columns(self) -> pd.Series:
        """What the score loses without each column, the greatest loss first.

        The score is that of ``graph_gain``. A column of another table or of edges goes by a pair.
        """
        return by_name(self.column_losses, "loss")

    @property
    def relations(self) -> pd.Series:
        """The same for each relation or, in the only edge table, for each type of edge."""
        return by_name(self.relation_losses, "loss")

    def __repr__(self) -> str:
        from dgl_bayes_gsl.diagnostics.report_text import sections

        return "\n\n".join("\n".join(lines) for lines in sections(self).values())

    def to_html(self) -> str:
        """Return one page that needs no other file, with figures and with what to check."""
        from dgl_bayes_gsl.diagnostics.report_page import page

        return page(self, is_whole=True)

    def _repr_html_(self) -> str:
        from dgl_bayes_gsl.diagnostics.report_page import page

        return page(self, is_whole=False)

    def plot(self, axes: Any = None) -> Any:
        """Draw the scores, the columns and the relations on three axes, and return those."""
        from dgl_bayes_gsl.diagnostics.bars import report_plot  # matplotlib is optional.

        return report_plot(self, axes)

    def _class_counts(self) -> Counter[Any]:
        """Among the held-out labels."""
        counts: Counter[Any] = Counter()
        for true, _, count in self.confusion:
            counts[true] += count
        return counts

    def _weakest(self) -> dict[Any, float]:
        known = [entry for entry in self.by_class.items() if not math.isnan(entry[1])]
        return dict(sorted(known, key=lambda entry: entry[1])[:_LISTED])


def by_name(figures: dict[Any, float], name: str) -> pd.Series:
    """In which a pair is one name."""
    return pd.Series([*figures.values()], pd.Index([*figures], tupleize_cols=False), float, name)
