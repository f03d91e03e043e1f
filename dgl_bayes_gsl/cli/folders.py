"""Which tables a folder of Parquet files holds."""

import re
from pathlib import Path

import pyarrow
import pyarrow.parquet

PARQUET_ENDINGS = ".parquet", ".pq", ".parq"
# What tells the parts of one table apart.
_NUMBERING = r"\d+|=.*"


def tables_in(path: Path) -> list[Path]:
    """Files that all have the same columns are one table. Otherwise each entry is a table."""
    if not path.is_dir():
        return [path]
    if not (files := parquet_files(path)):
        raise ValueError(f"The folder {path} holds no Parquet file.")
    entries = sorted({path / file.relative_to(path).parts[0] for file in files})
    columns = {entry: _columns_of(parquet_files(entry)[0]) for entry in entries}
    if len({*columns.values()}) == 1:
        return [path]
    if len({re.sub(_NUMBERING, "", entry.name) for entry in entries}) == 1:
        other = next(entry for entry in entries if columns[entry] != columns[entries[0]])
        raise ValueError(
            f"{entries[0]} and {other} seem to be parts of one table, but their columns differ."
        )
    return entries


def parquet_files(path: Path) -> list[Path]:
    """Without the hidden ones, such as Spark leaves beside its parts."""
    if not path.is_dir():
        return [path]
    found = (file for file in path.rglob("*") if file.suffix.lower() in PARQUET_ENDINGS)
    shown = (f for f in found if not any(p[0] in "._" for p in f.relative_to(path).parts))
    return sorted(file for file in shown if file.is_file())


def _columns_of(file: Path) -> frozenset[str]:
    try:
        return frozenset(pyarrow.parquet.read_schema(file).names)
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"Cannot read {file} as a Parquet file: {error}") from error
