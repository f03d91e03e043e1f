"""The tables of docs/benchmarks.md: which script measures each, and how it gets into the page."""

import contextlib
import importlib
import io
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import generated, laplace_gnn
from benchmarks.records import RESULTS, Records
from benchmarks.user_networks import NETWORKS

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "benchmarks.md"


class Table(NamedTuple):
    """A script, and its arguments, in which DATA and TABLES stand for the folders of data.

    A script that keeps a log gives it its own name, and has ``report(records, *options)``. For any
    other, what it prints is logged as one run, under the table's name.
    """

    script: str
    arguments: tuple[str, ...] = ("DATA",)
    keeps_log: bool = True
    options: tuple[Any, ...] = ()


def _calibration(
    rows: Sequence[str], stop: str, n_seeds: int = 3, networks: Sequence[str] = tuple(NETWORKS)
) -> Table:
    arguments = "DATA", "--stop", stop, "--seeds", str(n_seeds), "--networks", *networks
    return Table("laplace_gnn", (*arguments, "--rows", *rows), options=(rows, stop, networks))


_MORE_ROWS = "wisconsin", "actor", "minesweeper", "cora attacked 25"
# In the order to measure them, since the estimators' tables read the learners' log.
TABLES = {
    "learners": Table("learners"),
    "estimators": Table("estimators"),
    "real_tables": Table("real_tables", ("TABLES",)),
    "listings": Table("listings"),
    "answers": Table("answers"),
    "shifts": Table("shifts", ("DATA", "TABLES")),
    "explanations": Table("explanations", ("DATA", "TABLES")),
    "added_nodes": Table("added_nodes"),
    "laplace_gnn": _calibration(laplace_gnn.ROWS, "last"),
    "laplace_gnn_stopped": _calibration(laplace_gnn.ROWS, "best"),
    "laplace_gnn_more": _calibration(_MORE_ROWS, "last", n_seeds=1),
    "laplace_gnn_generated": _calibration([*generated.ROWS], "last", networks=["GraphSAGE"]),
    "uncertainty": Table("uncertainty"),
    "curvature": Table("curvature_speed", keeps_log=False),
    "layers": Table("curvature_speed", ("DATA", "--layers"), keeps_log=False),
    "scored_accuracy": Table("scored_accuracy"),
    "own_networks": Table("own_networks"),
    "edge_columns": Table("edge_columns"),
    "lag_accuracy": Table("lag_accuracy"),
    "depth_accuracy": Table("depth_accuracy"),
    "depth_layers": Table("depth_layers"),
    "depth_scope": Table("depth_scope", ()),
    "speed": Table("speed"),
    "fit_speed": Table("fit_speed"),
    "neighbours": Table("neighbour_recall", (), keeps_log=False),
    "estimator_scale": Table("estimator_scale", ()),
    "on_dask": Table("on_dask", ()),
    "scale": Table("scale"),
    "pictures": Table("pictures"),
}


def measure(name: str, data: Path, tables: Path) -> None:
    """In a process of its own, on one thread, so that its time and memory are its own."""
    table = TABLES[name]
    arguments = ({"DATA": data, "TABLES": tables}.get(word, word) for word in table.arguments)
    command = [sys.executable, "-m", f"benchmarks.{table.script}", *arguments]
    options = {"cwd": ROOT, "env": os.environ | {"OMP_NUM_THREADS": "1"}}
    if table.keeps_log:
        subprocess.check_call(command, **options)
    else:
        log_of(name).ensure(
            lambda: {"printed": subprocess.check_output(command, encoding="utf-8", **options)}
        )


def markdown(name: str) -> str:
    """The table as its log has it, and the commits of that log's runs."""
    table, records = TABLES[name], log_of(name)
    if not (runs := records.select()):
        return "Not measured yet."
    if table.keeps_log:
        script = importlib.import_module(f"benchmarks.{table.script}")
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            script.report(records, *table.options)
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


def log_of(name: str) -> Records:
    table = TABLES[name]
    return Records(RESULTS / f"{table.script if table.keeps_log else name}.jsonl")
