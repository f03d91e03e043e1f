"""Where the released files lie: ``format_N/case/``, for the format that a release wrote."""

import lzma
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent


def folder_of(version, name):
    return FOLDER / f"format_{version}" / name


def frozen_cases(names):
    """The ``(format, name)`` of those among ``names`` that a release has written."""
    folders = sorted(path for path in FOLDER.glob("format_*/*") if path.name in names)
    return [(int(path.parent.name.removeprefix("format_")), path.name) for path in folders]


def arrays_in(path):
    with np.load(path) as archive:
        return dict(archive)


def copied(path, folder):
    """A copy of a file in ``folder``, as it was written. Large ones are kept compressed."""
    content = path.read_bytes() if path.exists() else lzma.decompress(_packed(path).read_bytes())
    (folder / path.name).write_bytes(content)
    return folder / path.name


def compress(path):
    _packed(path).write_bytes(lzma.compress(path.read_bytes()))
    path.unlink()


def _packed(path):
    return path.with_name(f"{path.name}.xz")
