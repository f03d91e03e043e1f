"""Make every run that the logs lack, and write the tables into docs/benchmarks.md.

python -m benchmarks DATA_DIR [--real TABLES_DIR] [--tables NAME ...]
python -m benchmarks --rewrite

It may be stopped at any time. To measure a table again, delete its log in benchmarks/results.
"""

import argparse
from pathlib import Path

from benchmarks.tables import PAGE, TABLES, measure, write


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("data", nargs="?", type=Path, help="a folder of npz graphs")
    source.add_argument("--rewrite", action="store_true", help="measure nothing; read the logs")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES), metavar="NAME")
    parser.add_argument("--real", type=Path, help="the real tables; DATA_DIR/../tables by default")
    arguments = parser.parse_args()
    if arguments.data is not None and not arguments.data.is_dir():
        parser.error(f"{arguments.data} is not a folder")
    for name in arguments.tables:
        if not arguments.rewrite:
            data = arguments.data.resolve()
            measure(name, data, (arguments.real or data.with_name("tables")).resolve())
        write(name, PAGE)


if __name__ == "__main__":
    main()
