"""A report in plain sentences."""

import math
from collections.abc import Iterator
from typing import Any

from dgl_bayes_gsl.diagnostics.phrases import counted, listed, percent, quoted
from dgl_bayes_gsl.diagnostics.report import Report

_NAMED, _LISTED = 3, 20
# A smaller loss or gap in the score is not worth a sentence, and a wider interval is worth advice.
_NOTABLE, _WIDE = 0.02, 0.1
# Few real tasks score this high, so a column that alone gets there may come after the label.
_TOO_GOOD = 0.99
_REACH = {
    1: "Only a node's direct neighbours matter.",
    2: "A node's neighbours matter, and theirs do too.",
}


def sections(report: Report) -> dict[str, list[str]]:
    """The sentences under each heading that has any."""
    if math.isnan(report.expected_score.value):
        return {
            "What to expect": ["There are too few labels to hold any out, so no score is known."]
        }
    parts = {
        "What to expect": _expected(report),
        "What matters": _important(report),
        "What looks wrong": _doubtful(report),
        "What to do next": _advice(report),
    }
    return {heading: lines for heading, part in parts.items() if (lines := [*part])}


def score(report: Report, value: float) -> str:
    return percent(value) if report.score_name == "accuracy" else f"{value:z.2f}"


def change(report: Report, value: float) -> str:
    """In the score that ``graph_gain`` and the losses are in."""
    if compared_score(report) == "accuracy":
        return counted(round(100 * value), "point")
    return f"{value:z.2f}"


def compared_score(report: Report) -> str:
    return report.score_name if report.rare_share is None else "average precision"


def _expected(report: Report) -> Iterator[str]:
    if report.roc_auc is not None:  # Guessing the commonest class would earn a high accuracy.
        yield from _about_rare_classes(report)
    value, low, high = (score(report, figure) for figure in report.expected_score)
    yield (
        f"Expect {report.score_name} of {value} (90 % interval: {low} to {high}), judging by "
        f"{counted(report.n_held_out, 'held-out label')}."
    )
    if _is_guessing(report):
        guess = "the commonest class" if report.confusion else "the mean"
        yield f"That is not clearly better than always guessing {guess}."
    if report.labels_unlike_rest:
        yield "The labelled nodes are unlike the rest, so that interval is wider than usual."
    if report.left_out:
        yield (
            f"The tables were read by partition, so {listed([*map(repr, report.left_out)])}, which "
            "need the whole graph, were left out."
        )
    if report.n_unused_labels:
        yield f"The fit took a sample of the labels, and left {report.n_unused_labels:,} out."
    weakest = report._weakest()
    if weakest and max(weakest.values()) - min(weakest.values()) > 2 * _NOTABLE:
        name, own = next(iter(weakest.items()))
        figure = f"with an R² of {own:z.2f}"
        if report.score_name == "accuracy":
            figure = f"which is found {percent(own)} of the time"
        mistakes = {other: n for true, other, n in report.confusion if true == name != other}
        mistake = (
            f" and is most often taken for {max(mistakes, key=mistakes.__getitem__)}"
            if mistakes
            else ""
        )
        yield f"The hardest to predict is {name}, {figure}{mistake}."


def _about_rare_classes(report: Report) -> Iterator[str]:
    over = " over all classes" * (len(report.by_class) > 2)
    yield (
        f"The classes are unbalanced, so judge by how they are ranked: expect{over} an average "
        f"precision of {report.average_precision:.2f}, and a ROC AUC of {report.roc_auc:.2f}."
    )
    if report.rare_share is not None and report.top_precision is not None:
        share = f"{100 * report.rare_share:.2g} %"
        yield (
            f"The class {report.rare_class} has {share} of the labels. Of the {share} of the nodes "
            f"that rank highest for it, expect {percent(report.top_precision)} to be in it."
        )
    if report.rare_coverage is not None:
        yield (
            "Prediction sets that are right 90 % of the time hold it for "
            f"{percent(report.rare_coverage)} of its nodes, unless they are made for each class."
        )


def _important(report: Report) -> Iterator[str]:
    _, low, high = report.graph_gain
    if low == high == 0:
        yield "There are no edges to gain from."
    else:
        verdict = "helps" if low > 0 else "hurts" if high < 0 else "makes no clear difference"
        sign = -1 if report.graph_gain.value < 0 else 1
        amount, *ends = (change(report, sign * figure) for figure in report.graph_gain)
        least, most = (end.split()[0] for end in ends[::sign])
        effect = f"adds {amount} to" if sign > 0 else f"takes {amount} off"
        yield (
            f"The graph {verdict}: it {effect} the {compared_score(report)} "
            f"(90 % interval: {least} to {most})."
        )
    if low > 0 and report.scope:
        yield _REACH.get(
            report.scope,
            "A node's wider surroundings in the graph matter, and not only its neighbours.",
        )
    if len(report.relation_losses) > 1:
        yield from _losses(report, report.relation_losses, "relation")
    if report.column_losses:
        yield from _losses(report, report.column_losses, "column")


def _losses(report: Report, losses: dict[Any, float], noun: str) -> Iterator[str]:
    notable = [(name, loss) for name, loss in losses.items() if loss >= _NOTABLE][:_NAMED]
    if not notable:
        yield f"No single {noun} would be missed much."
        return
    (name, loss), *others = notable
    yield (
        f"The {noun} that matters most is {quoted(name)}: without it, the {compared_score(report)} "
        f"falls by {change(report, loss)}."
    )
    if others:
        parts = listed(f"{quoted(name)} ({change(report, loss)})" for name, loss in others)
        yield f"Next come{'s' * (len(others) == 1)} {parts}."


def _doubtful(report: Report) -> Iterator[str]:
    for key, given, suggested in report.labels_to_check[:_NAMED]:
        yield f"The label of {key} is {given}, but the other labels point to {suggested}."
    if (name := _too_good(report)) is not None:
        yield f"The column {quoted(name)} all but gives the labels away."
    lines = [
        f"The column {quoted(name)} was {'' if phrase.startswith('left') else 'read as '}{phrase}."
        for name, phrase in report.read_as.items()
        if "," in phrase.removesuffix(", from text")
    ]
    yield from lines[:_LISTED]
    if len(lines) > _LISTED:
        yield f"The report's read_as lists {len(lines) - _LISTED} more such columns."


def _advice(report: Report) -> Iterator[str]:
    _, low, high = report.expected_score
    if report.labels_to_check:
        yield "Check the doubtful labels, and fit again if you correct any."
    if (name := _too_good(report)) is not None:
        yield f"Make sure that {quoted(name)} is known before the label is, or else drop it."
    if report.graph_gain.high < 0:
        yield "Check the edges, or try a fit without them."
    if _is_guessing(report):
        yield "Look for columns or relations that say more about the label."
    if report.labels_unlike_rest:
        yield "Label some nodes at random, which shows how well the rest are predicted."
    elif high - low > _WIDE:
        yield "Label more nodes. Four times as many would halve the width of the score's interval."
    elif report.expected_score.value < _TOO_GOOD and not _is_guessing(report):
        yield "For a better score, add columns or relations, or label the least certain nodes."


def _is_guessing(report: Report) -> bool:
    """With a rare class, even a good ranking may not beat the commonest class's accuracy."""
    if report.score_name != "accuracy":
        return report.expected_score.low <= 0
    if report.rare_share is not None or not report.confusion:
        return False
    counts = report._class_counts()
    return report.expected_score.low <= max(counts.values()) / counts.total()


def _too_good(report: Report) -> Any:
    """The column that gets such a score with no help from the others or from the graph."""
    names = [name for name, loss in report.column_losses.items() if loss >= _NOTABLE]
    is_alone = len(names) == 1 and report.column_losses[names[0]] > 2 * _WIDE
    is_perfect = report.expected_score.value >= _TOO_GOOD and report.graph_gain.value < _NOTABLE
    return names[0] if is_alone and is_perfect else None
