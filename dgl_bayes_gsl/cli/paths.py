"""Refuse an output that would replace another file of the command, or could not be written."""

import os
from pathlib import Path

import click

from dgl_bayes_gsl.cli.request import Request
from dgl_bayes_gsl.io.atomic import draft_of, writable

TABLE_ENDINGS = ".csv", ".tsv", ".xlsx", ".parquet"


def check_outputs(request: Request) -> None:
    taken = {path: "the input" for path in (*request.files, request.model) if path}
    outputs = {"--output": request.output, "--report": request.report, "--save": request.save}
    for option, path in outputs.items():
        if path is None:
            continue
        try:
            _check(path, taken)
        except (OSError, RuntimeError, ValueError) as error:  # A loop of links is a RuntimeError.
            cause = getattr(error, "strerror", None)
            message = f"Cannot write {path}: {cause}." if cause else str(error)
            raise click.BadParameter(message, param_hint=option) from error
        taken[path] = f"the file of {option},"
    if request.output and request.output.suffix.lower() not in TABLE_ENDINGS:
        message = f"{request.output} must end in one of {', '.join(TABLE_ENDINGS)}."
        raise click.BadParameter(message, param_hint="--output")


def _check(path: Path, taken: dict[Path, str]) -> None:
    for other, role in taken.items():
        if other.is_dir() and other.resolve() in path.resolve().parents and _is_parquet(path):
            raise ValueError(f"{path} would become a part of {role} {other}. Put it elsewhere.")
        if _are_same(path, other):
            raise ValueError(f"{path} would replace {role} {other}. Choose another name.")
    if writable(path).exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise ValueError(f"{path} is read-only, or no ordinary file. Choose another name.")
    # Only an attempt shows a read-only disk or a name that is too long.
    draft = draft_of(path.resolve())
    draft.touch(exist_ok=False)
    draft.unlink()


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _are_same(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():
        return path.samefile(other)
    # Many file systems ignore letter case, which only a file that exists could show.
    return str(path.resolve()).casefold() == str(other.resolve()).casefold()
