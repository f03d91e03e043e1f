"""Write a file whole or not at all."""

import glob
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def writable(path: str | os.PathLike[str]) -> Path:
    """``path``, unless no file could be written there."""
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Pass the name of a file.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder of {path} does not exist. Create it first.")
    return path


def draft_of(path: Path) -> Path:
    """A new hidden name beside ``path``."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex}")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a draft, with the permissions of any file at ``path``, and rename it at the end."""
    draft = draft_of(path := path.resolve())
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        try:
            draft.replace(path)
        except FileNotFoundError:  # A save to the same path has overtaken this one.
            path.stat()
    finally:
        draft.unlink(missing_ok=True)
    # A process that was killed could not remove its own.
    for left_over in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 32}"):
        with suppress(OSError):
            left_over.unlink()
