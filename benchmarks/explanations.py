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
N_NODES, N_REMOVED, LEAST_NEIGHBOURS = 12, 3, 10
N_DRAWS = 3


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

    def without_neighbours(node: Any, others: Any) -> tuple[pd.DataFrame, Any]:
        return edges[~((ends == node).any(axis=1) & np.isin(ends, others).any(axis=1))], feat

    def without_words(node: Any, words: Any) -> tuple[pd.DataFrame, Any]:
        changed = feat.tolil()
        changed[node, list(words)] = 0
        return edges, changed.tocsr()

    def moves(why: Any, without: Any, chosen: Any) -> np.ndarray:
        """In the probability and in its log odds."""
        probs = pd.DataFrame(model.predict_proba(*without(why.node, list(chosen[:N_REMOVED]))))
        pair = np.array([why.prediction, probs.at[why.node, why.output]])
        return np.abs(np.diff([pair, scipy.special.logit(pair)])[:, 0])

    kinds = {"neighbours": (without_neighbours, hubs.get)}
    if scipy.sparse.issparse(feat):
        kinds["columns"] = without_words, lambda node: feat[[node]].indices
    figures = {"first": seconds[0] / fit_seconds, "later": median(seconds[1:]) / fit_seconds}
    for kind, (without, offered) in kinds.items():
        top = [moves(why, without, getattr(why, kind).index) for why in whys]
        draws = [
            moves(why, without, random.permutation(offered(why.node))) for why in whys * N_DRAWS
        ]
        figures[kind] = [np.mean(part, axis=0).tolist() for part in (top, draws)]
    return rounded(figures)


def report(records: Records) -> None:
    runs = records.select(trial="planted")
    found = [f"{sum(run[part] for run in runs)} of {len(runs)}" for part in ("column", "relation")]
    print_table(
        ["", "The decisive column is first", "The decisive relation is first"],
        [["Planted", *found]],
    )
    table = []
    for run in records.select(trial="removals"):
        costs = [f"{100 * run[call]:.1f}" for call in ("first", "later")]
        for kind in (kind for kind in ("neighbours", "columns") if kind in run):
            top, drawn = np.array(run[kind])
            points = (f"{100 * part[0]:.1f}" for part in (top, drawn))
            table.append([run["row"], kind, *points, *(f"{r:.1f}" for r in top / drawn), *costs])
    header = (
        "Top three",
        "Any three",
        "Ratio",
        "In log odds",
        "First call, % of a fit",
        "Later calls",
    )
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
