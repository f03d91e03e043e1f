"""What every benchmark script starts with."""

import argparse
from pathlib import Path

import torch

from benchmarks.records import RESULTS


def start(
    description: str | None, reads_data: bool = True, reads_tables: bool = False
) -> argparse.ArgumentParser:
    """Prepare the process, and return a parser of the arguments that the scripts share."""
    flush_denormals()
    parser = argparse.ArgumentParser(description=description)
    if reads_data:
        parser.add_argument("data", type=Path, help="a folder of npz graphs")
    if reads_tables:
        parser.add_argument(
            "tables", type=Path, help="a folder that has a folder for each data set"
        )
    parser.add_argument("--results", type=Path, default=RESULTS, help="the log's folder")
    return parser


def flush_denormals() -> None:
    """Weight decay drives unused weights into the denormal range, where arithmetic crawls."""
    torch.set_flush_denormal(True)
