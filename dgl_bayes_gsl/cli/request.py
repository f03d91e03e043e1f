"""What the user asked for."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Request:
    """The arguments of ``predict``, under the names of its options."""

    files: tuple[Path, ...]
    label: str | None = None
    model: Path | None = None
    output: Path | None = None
    report: Path | None = None
    save: Path | None = None
    coverage: float = 0.9
    task: str | None = None
    missing: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    key: tuple[str, ...] = ()
    link: tuple[str, ...] = ()
    unknown_nodes: str | None = None
    sheet: tuple[str, ...] = ()
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    members: tuple[str, ...] = ()
    seed: int = 0
    scheduler: str | None = None
