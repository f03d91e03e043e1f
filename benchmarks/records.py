"""A log of finished runs, so that a benchmark can stop and resume."""

import json
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"


def current_commit(folder: Path = RESULTS.parents[1]) -> str | None:
    """With a ``+`` if the package has changed since. None outside a clone."""
    commands = "rev-parse --short HEAD", "--no-optional-locks status --porcelain dgl_bayes_gsl"
    try:
        commit, changes = (
            subprocess.check_output(["git", *c.split()], cwd=folder, stderr=subprocess.DEVNULL)
            for c in commands
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return commit.decode().strip() + "+" * bool(changes)


class Records:
    """One JSON line a run: the settings that identify it, its figures, and its ``commit``."""

    def __init__(self, path: Path) -> None:
        # Read now, since the checkout may move on during a long run.
        self.path, self._commit = path, current_commit()

    def select(self, **key: Any) -> list[dict[str, Any]]:
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [row for row in map(json.loads, lines) if key.items() <= row.items()]

    def ensure(self, run: Callable[[], dict[str, Any]], **key: Any) -> None:
        """Call ``run`` and log its figures, unless a run with this key is logged."""
        if not self.select(**key):
            self.append(key | run())

    def append(self, record: dict[str, Any]) -> None:
        line = json.dumps(record | {"commit": self._commit})
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as log:
            print(line, file=log)
        print(line, flush=True)


def paired_gaps(scores: dict[int, float], rival: dict[int, float]) -> list[float]:
    """The differences at the seeds that both have."""
    return [scores[seed] - rival[seed] for seed in scores.keys() & rival.keys()]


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
