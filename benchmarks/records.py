"""A log of finished runs, so that a benchmark can stop and resume."""

import json
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"


class Records:
    """One JSON line a run: the settings that identify it, and its figures."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def select(self, **key: Any) -> list[dict[str, Any]]:
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [row for row in map(json.loads, lines) if key.items() <= row.items()]

    def ensure(self, run: Callable[[], dict[str, Any]], **key: Any) -> None:
        """Call ``run`` and log its figures, unless a run with this key is logged."""
        if not self.select(**key):
            self.append(key | run())

    def append(self, record: dict[str, Any]) -> None:
        line = json.dumps(record)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as log:
            print(line, file=log)
        print(line, flush=True)


def mean_and_error(values: list[float], digits: int = 1) -> str:
    """The mean and its standard error."""
    if len(values) < 2:
        return f"{values[0]:.{digits}f}" if values else "not run"
    error = statistics.stdev(values) / len(values) ** 0.5
    return f"{statistics.mean(values):.{digits}f} ± {error:.{digits}f}"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    """Print Markdown."""
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |")
    print()
