"""What a fit says about itself, its graph and its labels, in plain words."""

import html
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_NAMED, _LISTED = 3, 20


class Estimate(NamedTuple):
    """A figure and its 90 % interval. The figure is NaN if no label could be held out."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class Report:
    """Every figure comes from labels that the members had not seen, and counts nodes equally.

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
        members: The weight of each member that earned any.
        views: The share of each block of features in the Gaussian process's kernel.
        scope_by_relation: The hops that count along each relation or type of edge.
        rare_class: The rarest of unbalanced classes, which has ``rare_share`` of the labels.
        top_precision: The share of that class among as many nodes that are ranked highest for it.
        rare_coverage: How often 90 % sets hold that class where it is the true one.
        read_as: How each column was read. Those of other tables than the predicted one go by a
            pair, such as ``("edges", "calls")``. A comma adds what was converted or left out.
    """

    score_name: str
    expected_score: Estimate
    graph_gain: Estimate
    labels_unlike_rest: bool
    scope: int
    n_held_out: int
    by_class: dict[Any, float]
    roc_auc: float | None
    average_precision: float | None
    members: dict[str, float]
    views: dict[str, float]
    scope_by_relation: dict[str, int] = field(default_factory=dict)
    rare_class: Any = None
    rare_share: float | None = None
    top_precision: float | None = None
    rare_coverage: float | None = None
    read_as: dict[Any, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return "\n".join(self._sentences() + self._about_columns())

    def _repr_html_(self) -> str:
        sentences = "".join(f"<p>{html.escape(line)}</p>" for line in repr(self).splitlines())
        rows = "".join(
            f"<tr><th>{html.escape(str(name))}</th><td>{self._figure(score)}</td></tr>"
            for name, score in self._weakest(_LISTED).items()
        )
        # Without these classes, a notebook would typeset a name that has dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{sentences}<table>{rows}</table></div>'

    def to_html(self) -> str:
        """Return one self-contained page."""
        return f'<!DOCTYPE html><meta charset="utf-8">{self._repr_html_()}'

    def plot(self, axes: Any = None) -> Any:
        """The score, the gain and the classes, beside the members and the blocks, on three axes."""
        from dgl_bayes_gsl.diagnostics.report_plot import plot  # matplotlib is optional.

        scores = {
            f"expected {self.score_name}": self.expected_score,
            "graph's gain": self.graph_gain,
        }
        shares = {"Members": self.members, "Blocks": _largest(self.views, 8)}
        return plot(scores, self._weakest(_LISTED), shares, self.labels_unlike_rest, axes)

    def _sentences(self) -> list[str]:
        carriers = f"The members that count most are {_listed(self.members)}."
        if math.isnan(self.expected_score.value):
            return ["There are too few labels to hold any out, so no score is known.", carriers]
        sentences = [
            f"Expect {self.score_name} of {self._range(self.expected_score)}, judging by "
            f"{self.n_held_out:,} held-out labels."
        ]
        if self.roc_auc is not None:
            sentences[:0] = self._about_rare_classes()
        if self.labels_unlike_rest:
            sentences.append(
                "The labelled nodes are unlike the rest, which widens that interval and the sets. "
                "Label some nodes at random to narrow them."
            )
        sentences += [self._about_graph(), carriers]
        hardest = [f"{n} ({self._figure(s)})" for n, s in self._weakest(_NAMED).items() if s < 1]
        if hardest and len(self.by_class) > 1:
            verb = "are" if len(hardest) > 1 else "is"
            sentences.append(f"The hardest to predict {verb} {', '.join(hardest)}.")
        return sentences

    def _about_rare_classes(self) -> list[str]:
        """They come first, since guessing the commonest class would earn a high accuracy."""
        sentences = [
            f"The classes are unbalanced, so judge by how they are ranked: expect an average "
            f"precision of {self.average_precision:.2f}, and a ROC AUC of {self.roc_auc:.2f}."
        ]
        if self.rare_share is not None and self.top_precision is not None:
            share = f"{100 * self.rare_share:.2g} %"
            sentences.append(
                f"The class {self.rare_class} has {share} of the labels. Of the {share} of the "
                f"nodes that rank highest for it, expect {self._figure(self.top_precision)} in it."
            )
        if self.rare_coverage is not None:
            sentences.append(
                f"Where it is the true class, {self._figure(self.rare_coverage)} of the 90 % sets "
                "hold it. With per_class=True, 90 % do."
            )
        return sentences

    def _about_graph(self) -> str:
        _, low, high = gain = self.graph_gain
        if low == high == 0:
            return "There are no edges to gain from."
        verdict = "helps" if low > 0 else "hurts" if high < 0 else "makes no clear difference"
        scope = f" Predictions rest on {self.scope} hop{'s' * (self.scope != 1)}."
        if len(self.scope_by_relation) > 1:
            used = [f"{name} ({hops})" for name, hops in self.scope_by_relation.items() if hops]
            if used:
                scope += f" The relations that count, with their hops, are {', '.join(used)}."
        added = self._range(gain)
        if self.rare_share is not None:
            added = "{:z.2f} (90 % interval: {:z.2f} to {:z.2f}) to the average precision".format(
                *gain
            )
        return f"The graph {verdict}: it adds {added}.{scope}"

    def _about_columns(self) -> list[str]:
        lines = [
            f"The column {name!r} was {'' if phrase.startswith('left') else 'read as '}{phrase}."
            for name, phrase in self.read_as.items()
            if "," in phrase
        ]
        more = len(lines) - _LISTED
        return lines[:_LISTED] + [f"read_as lists {more} more such columns."] * (more > 0)

    def _weakest(self, count: int) -> dict[Any, float]:
        known = {name: -score for name, score in self.by_class.items() if not math.isnan(score)}
        return {name: self.by_class[name] for name in _largest(known, count)}

    def _range(self, estimate: Estimate) -> str:
        value, low, high = map(self._figure, estimate)
        return f"{value} (90 % interval: {low} to {high})"

    def _figure(self, score: float) -> str:
        return f"{100 * score:z.0f} %" if self.score_name == "accuracy" else f"{score:z.2f}"


def _largest(shares: dict[Any, float], count: int) -> dict[Any, float]:
    return dict(sorted(shares.items(), key=lambda entry: -entry[1])[:count])


def _listed(shares: dict[str, float]) -> str:
    return ", ".join(f"{name} ({100 * s:.0f} %)" for name, s in _largest(shares, _NAMED).items())
