"""Show errors and warnings as plain sentences, with the command's options as their remedies."""

import io
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

# The estimators advise those who call them from Python.
_REMEDIES = {
    r"(Use NaN for no label, or p|P)ass a train_mask\.": (
        "Name it with --missing if it means unknown, or pass --task classes if it is a class."
    ),
    r"Use NaN if it stands for a missing value": "Name it with --missing if it means unknown",
    r"pass a train_mask": "pass --task values",
    r'Use NaN where it is unknown, and fit on astype\("category"\) if it holds codes\.': (
        "Leave a cell empty where it is unknown."
    ),
    r"Use NaN (if|where) it is unknown": r"Leave the cell empty \1 it is unknown",
    r"Use NodeRegressor": "Pass --task values",
    r'labels\.astype\("category"\)': "--task classes",
    r"(?<=decimal mark\. )Convert the column with pandas.*": "Write the numbers alike.",
    r"Convert the column with pandas.*": "Write the dates as in 2024-01-31.",
    r" An estimator made with unknown_nodes=.*": " Pass --unknown-nodes drop or add.",
    r"Leave it out, or pass the tables' compute\(\)\.": "Leave it out of --members.",
    r"Each of members": "Each of --members",
    r"^time is": "--time is",
    r"graph is None and feat has no column to learn from\. Pass either\.": (
        "There is nothing to learn from: the table has no other column, and no links."
    ),
}


def listed(items: list[str], most: int = 10) -> str:
    return ", ".join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)


def in_command_terms(message: str) -> str:
    for advice, remedy in _REMEDIES.items():
        message = re.sub(advice, remedy, message)
    return message


@contextmanager
def plain_messages(debug: bool) -> Iterator[None]:
    """Within it, warnings name no source line, and errors have no traceback unless ``debug``."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every terminal can show every name.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            yield
        except BrokenPipeError:  # click ends quietly, as after "| head".
            raise
        except Exception as error:
            if debug:
                raise
            raise click.ClickException(_explained(error)) from error


def _explained(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "The memory ran out. Try fewer rows or columns, or --members process."
    if isinstance(error, ValueError | TypeError | OSError | ModuleNotFoundError):
        return in_command_terms(str(error))
    return (
        f"{type(error).__name__}: {error}\nThis is a fault in dgl-bayes-gsl. Please report it, "
        "with the traceback that 'dgl-bayes-gsl --debug ...' shows."
    )


def _show_warning(message: Warning | str, *place: Any, **more: Any) -> None:
    click.echo(f"Warning: {in_command_terms(str(message))}", err=True)
