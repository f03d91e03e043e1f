"""A report as one page of HTML, which needs no script and no other file."""

from functools import cache, partial
from typing import Any

import jinja2

from dgl_bayes_gsl.diagnostics import phrases, report_text
from dgl_bayes_gsl.diagnostics.report import Report

# A larger table or a longer list would no longer be read.
_MAX_CLASSES, _MAX_BARS = 12, 12


def page(report: Report, is_whole: bool) -> str:
    """A whole document, or else the part that a notebook shows."""
    bars = {"Columns": report.column_losses, "Relations": report.relation_losses}
    return _template().render(
        report=report,
        is_whole=is_whole,
        sections=report_text.sections(report),
        bars={title: [*part.items()][:_MAX_BARS] for title, part in bars.items() if len(part) > 1},
        confusion=_confusion(report),
        change=partial(report_text.change, report),
        compared_score=report_text.compared_score(report),
        phrases=phrases,
    )


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader(__package__, ".")
    return jinja2.Environment(
        loader=loader,
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    ).get_template("report.html")


def _confusion(report: Report) -> dict[Any, list[tuple[int, float]]]:
    """For the commonest classes, the number and the share of labels that were taken for each."""
    counts = {(true, predicted): count for true, predicted, count in report.confusion}
    totals = report._class_counts()
    shown = [name for name, _ in totals.most_common(_MAX_CLASSES)]
    return {
        true: [(count := counts.get((true, other), 0), count / totals[true]) for other in shown]
        for true in shown
    }
