"""Whether the report and ``explain`` name what matters, and what an explanation costs.

python -m benchmarks.explanations DATA_DIR TABLES_DIR
"""

import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from benchmarks import script, table_sets
from benchmarks.estimators import rounded
from benchmarks.real_tables import timed
from benchmarks.records import Records, print_table
from benchmarks.rows import ROWS, load, split_of
from dgl_bayes_gsl import NodeClassifier

TABLE_SETS = "cora_text", "wordnet_verbs"
N_NODES, N_REMOVED, LEAST_NEIGHBOURS = 15, 3, 10


def planted(seed: int) -> dict[str, Any]:
    """One of eight columns and one of four relations decide the class, and a tenth is noise."""
    random, count = np.random.default_rng(seed), 600
    feat = pd.DataFrame(random.normal(size=(count, 8)), columns=[*"abcdefgh"])
    column, relation, group = random.choice(feat.columns), random.integers(4), np.arange(count) % 2
    labels = pd.Series(2 * group + (feat[column] > 0))
    labels = labels.mask(random.random(count) < 0.1, random.integers(4, size=count))
    src = random.integers(count, size=(4, 3 * count))
    dst = random.integers(count, size=src.shape)
    dst[relation] += src[relation] % 2 - dst[relation] % 2
    graph = {
        ("node", f"r{k}", "node"): pd.DataFrame({"src": src[k], "dst": dst[k]}) for k in range(4)
    }
    model = NodeClassifier(random_state=seed, progress=False)
    report = model.fit(graph, {"node": feat}, {"node": labels[:200]}).report()
    return {
        "column": bool(report.columns.index[0] == column),
        "relation": bool(report.relations.index[0] == f"r{relation}"),
    }


def inputs_of(data: Path, tables: Path, name: str) -> tuple[pd.DataFrame, Any, pd.Series]:
    """An edge table, the features and the training labels."""
    if name in TABLE_SETS:
        found = table_sets.load(tables, name)
        return found.graph, found.feat, found.truth.loc[table_sets.split(found, name, 0)[0]]
    graph = load(data, ROWS[name])
    labels = pd.Series(graph.labels.numpy())[split_of(ROWS[name], graph, 0).train.numpy()]
    return pd.DataFrame(graph.graph.T.numpy()), scipy.sparse.csr_array(graph.feat), labels


def removals(data: Path, tables: Path, name: str) -> dict[str, Any]:
    """The whole graph is predicted again without a node's top neighbours or words, or any."""
    edges, feat, labels = inputs_of(data, tables, name)
    model, random = NodeClassifier(random_state=0, progress=False), np.random.default_rng(0)
    given = labels if name in TABLE_SETS else dict(labels)
    fit_seconds = timed(model.fit, edges, feat, given)[1]
    ends = edges.iloc[:, :2].to_numpy()
    pairs = pd.DataFrame(np.vstack([ends, ends[:, ::-1]])).drop_duplicates()
    neighbours = pairs[pairs[0] != pairs[1]].groupby(0)[1].agg(list)
    hubs = neighbours[neighbours.map(len) >= LEAST_NEIGHBOURS].drop(labels.index, errors="ignore")
    nodes, whys, seconds = random.permutation(hubs.index)[:N_NODES].tolist(), [], []
    for node in nodes:
        start = time.process_time()
        whys.append(model.explain(edges, feat, node))
        seconds.append(time.process_time() - start)

    def log_odds(edges: pd.DataFrame, feat: Any) -> np.ndarray:
        probs = pd.DataFrame(model.predict_proba(edges, feat))
        return scipy.special.logit([probs.at[why.node, why.output] for why in whys])

    def without_neighbours(chosen: list[Any]) -> np.ndarray:
        gone = {
            frozenset((n, other)) for n, own in zip(nodes, chosen, strict=True) for other in own
        }
        return log_odds(edges[[frozenset(pair) not in gone for pair in ends.tolist()]], feat)

    def without_words(chosen: list[Any]) -> np.ndarray:
        changed = feat.tolil()
        for node, own in zip(nodes, chosen, strict=True):
            changed[node, list(own)] = 0
        return log_odds(edges, changed.tocsr())

    kinds = {"neighbours": (without_neighbours, [hubs[node] for node in nodes])}
    if scipy.sparse.issparse(feat):
        kinds["columns"] = without_words, [feat[[node]].indices for node in nodes]
    whole, figures = log_odds(edges, feat), {}
    for kind, (without, offered) in kinds.items():
        top = without([getattr(why, kind).index[:N_REMOVED] for why in whys])
        draws = [
            without([random.permutation(own)[:N_REMOVED].tolist() for own in offered])
            for _ in range(5)
        ]
        figures[kind] = [float(np.abs(whole - moved).mean()) for moved in (top, np.array(draws))]
    return rounded(
        figures | {"first": seconds[0] / fit_seconds, "later": median(seconds[1:]) / fit_seconds}
    )


def report(records: Records) -> None:
    runs = records.select(trial="planted")
    found = [f"{sum(run[part] for run in runs)} of {len(runs)}" for part in ("column", "relation")]
    print_table(
        ["", "The decisive column is first", "The decisive relation is first"],
        [["Planted", *found]],
    )
    table = [
        [
            run["row"],
            kind,
            *(f"{move:.2f}" for move in run[kind]),
            f"{run[kind][0] / run[kind][1]:.1f}",
            *(f"{100 * run[call]:.1f}" for call in ("first", "later")),
        ]
        for run in records.select(trial="removals")
        for kind in ("neighbours", "columns")
        if kind in run
    ]
    header = "Top three", "Any three", "Ratio", "First call, % of the fit's time", "Later calls"
    print_table(["", "Removed", *header], table)


def main() -> None:
    arguments = script.start(__doc__, reads_tables=True).parse_args()
    records = Records(arguments.results / "explanations.jsonl")
    for row in ("cora public", *TABLE_SETS):
        records.ensure(
            partial(removals, arguments.data, arguments.tables, row), trial="removals", row=row
        )
    for seed in range(10):
        records.ensure(partial(planted, seed), trial="planted", seed=seed)
    report(records)


if __name__ == "__main__":
    main()
