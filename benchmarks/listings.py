"""What it costs if the same facts come in another form.

python -m benchmarks.listings DATA_DIR [--seeds N]

An undirected graph's edges are listed once in any direction, or get columns of noise. Views come as
raw counts in place of their logarithms.
"""

from functools import partial
from statistics import mean
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks import script
from benchmarks.datasets import Dataset, Split
from benchmarks.estimators import fitted, predictions, rounded
from benchmarks.real_tables import interval_coverage
from benchmarks.records import Records, mean_and_error, paired_gaps, print_table
from benchmarks.rows import ROWS, figures, load, split_of

GRAPHS = "cora public", "citeseer public", "acm:20", "airports_usa:0.2", "chameleon_filtered"
COUNTS = "twitch_ptbr_views"


def once(pairs: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(random.permuted(pairs.to_numpy(), axis=1))


def with_noise(pairs: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    """Both directions of an edge get the same five columns."""
    pairs = pairs.assign(**{f"noise {k}": random.normal(size=len(pairs)) for k in range(5)})
    return pd.concat([pairs, pairs.rename(columns={0: 1, 1: 0})], ignore_index=True)


FORMS = {"listed once": once, "five columns of noise": with_noise}


def run(data: Dataset, split: Split, seed: int, form: str) -> dict[str, Any]:
    pairs = pd.DataFrame(data.graph.sort(dim=0).values.unique(dim=1).T.numpy())
    data = data._replace(graph=FORMS[form](pairs, np.random.default_rng(seed)))
    return figures(predictions(fitted(data, split.train, seed)[0], data), data.labels, split)


def raw_counts(data: Dataset, split: Split, seed: int) -> dict[str, Any]:
    data = data._replace(labels=torch.expm1(data.labels.double()).round())
    model, inputs = fitted(data, split.train, seed)[0], (data.graph, data.feat)
    ends = pd.DataFrame(model.predict_interval(*inputs), columns=["low", "high"])
    truth = pd.Series(data.labels.numpy())[split.test.numpy()]
    return rounded(interval_coverage(ends, pd.Series(model.predict(*inputs)), truth))


def report(records: Records) -> None:
    usual = Records(records.path.with_name("estimators.jsonl"))

    def gaps(row: str, form: str) -> list[float]:
        logs = records.select(row=row, form=form), usual.select(row=row)
        return paired_gaps(*({found["seed"]: found["test"] for found in log} for log in logs))

    table = [[row, *(mean_and_error(gaps(row, form)) for form in FORMS)] for row in GRAPHS]
    means = ([mean(own) for row in GRAPHS if (own := gaps(row, form))] for form in FORMS)
    print_table(
        ["Change in accuracy", *map(str.capitalize, FORMS)],
        [*table, ["Mean", *map(mean_and_error, means)]],
    )
    if runs := records.select(row=COUNTS):
        fifths = np.mean([found["coverage_by_fifth"] for found in runs], axis=0)
        cells = (
            mean_and_error([100 * found["coverage"] for found in runs]),
            f"{100 * fifths.min():.1f}",
        )
        print_table(["", "% covered", "In the worst fifth"], [[f"{COUNTS} as raw counts", *cells]])


def main() -> None:
    parser = script.start(__doc__)
    parser.add_argument("--seeds", type=int, default=3, metavar="N")
    arguments = parser.parse_args()
    records = Records(arguments.results / "listings.jsonl")
    trials = {(row, form): partial(run, form=form) for row in GRAPHS for form in FORMS}
    for seed in range(arguments.seeds):
        for (row, form), work in (trials | {(COUNTS, "raw counts"): raw_counts}).items():
            data = load(arguments.data, ROWS[row])
            split = split_of(ROWS[row], data, seed)
            records.ensure(partial(work, data, split, seed), row=row, form=form, seed=seed)
    report(records)


if __name__ == "__main__":
    main()
