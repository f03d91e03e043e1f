"""Small tables in memory and on Dask."""

from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from tests.estimators.data import estimator

BLOCK_MEMBERS = ["process", "trees", "process_no_graph"]


def quick(kind="classes", members=BLOCK_MEMBERS, **options):
    return estimator(kind, members, **{"cv": 2} | options)


def split(table, cuts=(0.3, 0.3, 0.35, 0.9)):
    """In uneven partitions, of which one is empty. A dict's tables are split each."""
    if isinstance(table, dict):
        return {key: split(part, cuts) for key, part in table.items()}
    if not isinstance(table, pd.DataFrame | pd.Series):
        return table
    bounds = [0, *(int(cut * len(table)) for cut in cuts), len(table)]
    parts = [table.iloc[start:stop] for start, stop in pairwise(bounds)]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed([*map(dask.delayed, parts)], meta=table.iloc[:0])


def reordered(table):
    """As after a merge, each partition's rows come in another order each time."""
    return table.map_partitions(lambda part: part.sample(frac=1).reset_index(drop=True))


def as_parquet(table, folder, count=3):
    """Files without an index, as most programs write them."""
    folder.mkdir(parents=True)
    for place, rows in enumerate(np.array_split(np.arange(len(table)), count)):
        table.iloc[rows].to_parquet(folder / f"part.{place}.parquet", index=False)
    return dd.read_parquet(folder)


def assert_same_table(found, expected, tolerance=1e-4):
    assert isinstance(found, dd.DataFrame | dd.Series)
    found = found.compute()
    assert found.index.tolist() == expected.index.tolist()
    if isinstance(expected, pd.DataFrame):
        assert found.columns.equals(expected.columns)
    if expected.to_numpy().dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(found, expected)


def shop(seed=0, n=80):
    """Dated linked tables with a foreign key, edge columns, and a type that has no table."""
    random = np.random.default_rng(seed)
    makers = pd.DataFrame({"size": random.normal(size=2)}, ["m0", "m1"])
    quality = random.normal(size=n)
    products = pd.DataFrame(
        {
            "price": quality + random.normal(size=n),
            "maker": random.choice(makers.index, n),
            "year": random.integers(2000, 2012, n),
        },
        pd.Index([f"p{row}" for row in range(n)], name="product"),
    )
    rated = random.integers(n, size=6 * n)
    reviews = pd.DataFrame(
        {
            "user": random.integers(25, size=len(rated)),
            "product": products.index[rated],
            "stars": quality[rated] + 0.3 * random.normal(size=len(rated)),
            "year": random.integers(1995, 2012, len(rated)),
        }
    )
    graph = {("user", "rated", "product"): reviews, ("product", "by", "maker"): "maker"}
    return graph, {"product": products, "maker": makers}, pd.Series(quality, products.index)
