"""The tables of docs/benchmarks.md: which script measures each, and how it gets into the page."""

import contextlib
import importlib
import io
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from benchmarks.records import RESULTS, Records

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "benchmarks.md"


class Table(NamedTuple):
    """A script with its arguments, in which DATA stands for the folder of graphs.

    A script that keeps a log names it as the table, and has ``report(records)``. For any other,
    what it prints is logged as one run.
    """

    command: str
    keeps_log: bool = True


# In the order to measure them: the estimators' table compares with the learners' log.
TABLES = {
    "learners": Table("learners DATA"),
    "estimators": Table("estimators DATA"),
    "answers": Table("answers DATA"),
    "uncertainty": Table("uncertainty DATA"),
    "scored_accuracy": Table("scored_accuracy DATA"),
    "lag_accuracy": Table("lag_accuracy DATA"),
    "depth_accuracy": Table("depth_accuracy DATA"),
    "depth_scope": Table("depth_scope"),
    "speed": Table("speed DATA"),
    "neighbours": Table("neighbour_recall", keeps_log=False),
    "scale": Table("scale DATA"),
    "pictures": Table("pictures DATA"),
}


def measure(name: str, data: Path) -> None:
    """In a process of its own, on one thread, so that its time and memory are its own."""
    script, *arguments = (data if word == "DATA" else word for word in TABLES[name].command.split())
    command = [sys.executable, "-m", f"benchmarks.{script}", *arguments]
    options = {"cwd": ROOT, "env": os.environ | {"OMP_NUM_THREADS": "1"}}
    if TABLES[name].keeps_log:
        subprocess.check_call(command, **options)
    else:
        _log(name).ensure(
            lambda: {"printed": subprocess.check_output(command, encoding="utf-8", **options)}
        )


def markdown(name: str) -> str:
    """The table as its log has it, and the commits that it was measured at."""
    records = _log(name)
    if not (runs := records.select()):
        return "Not measured yet."
    if TABLES[name].keeps_log:
        script = importlib.import_module(f"benchmarks.{TABLES[name].command.split()[0]}")
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            script.report(records)
        text = printed.getvalue()
    else:
        text = runs[-1]["printed"]
    counts = Counter(run.get("commit") or "an unnamed commit" for run in runs)
    commits = (f"{c} ({n} runs)" if len(counts) > 1 else c for c, n in counts.items())
    return f"{text.strip()}\n\n*Measured at {', '.join(commits)}.*"


def write(name: str, page: Path) -> None:
    """Replace what stands between the table's two markers."""
    text, start = page.read_text("utf-8"), f"<!-- table: {name} -->"
    place = re.search(f"{start}((?:(?!<!-- table).)*?)<!-- end -->", text, re.DOTALL)
    if place is None:
        raise ValueError(f"{page} needs {start}, and <!-- end --> after it.")
    table = f"\n\n{markdown(name)}\n\n"
    page.write_text(text[: place.start(1)] + table + text[place.end(1) :], "utf-8")


def _log(name: str) -> Records:
    return Records(RESULTS / f"{name}.jsonl")
