"""Folders of Parquet files, which Dask's local scheduler reads in parts."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dgl_bayes_gsl.cli import on_dask
from tests.estimators import data
from tests.estimators.data import LINKS, NAMES, TABLE, TRAIN
from tests.partitioned.data import as_parquet, shop

NODES = TABLE.assign(name=NAMES.where(TRAIN)).reset_index()


def test_a_few_rows_show_the_keys_and_the_links_of_large_tables(run, monkeypatch):
    monkeypatch.setattr(on_dask, "_SAMPLED", 25)
    edges, feat, classes = data.planted(n=3000)
    keys = np.random.default_rng(0).permutation(3000) + 10_000
    nodes = pd.DataFrame(feat).add_prefix("x").assign(id=keys, y=pd.Series(classes)[::20])
    as_parquet(nodes, Path("all/people"))
    as_parquet(pd.DataFrame({"a": keys[edges[0]], "b": keys[edges[1]]}), Path("all/calls"))
    printed = run("predict all --label y --members process -o out.csv")
    assert "people has 3,000 rows and the key 'id'." in printed
    assert f"calls has {edges.shape[1]:,} edges from 'a' (people) to 'b' (people)." in printed
    assert "of 2,850 rows without a label" in printed
    found = pd.read_csv("out.csv")
    assert found["id"].tolist() == keys.tolist()
    assert (found["prediction"] == classes).mean() > 0.9


def test_a_model_from_files_predicts_folders_alike(run):
    numbers = dict(zip(TABLE.index, range(500, 590), strict=True))
    nodes, edges = NODES.assign(id=NODES["id"].map(numbers)), LINKS.map(numbers.get)
    nodes.to_csv("nodes.csv", index=False), edges.to_csv("edges.csv", index=False)
    as_parquet(nodes.rename(columns=str.upper), Path("n")), as_parquet(edges, Path("e"))
    run("predict nodes.csv edges.csv --label name --members process --save model.npz -o first.csv")
    run("predict n e --model model.npz -o second.csv")
    pd.testing.assert_frame_equal(*map(pd.read_csv, ("first.csv", "second.csv")), atol=1e-4)


def test_folders_as_spark_writes_them_and_keys_in_capitals(run):
    nodes = NODES.assign(region=np.where(NODES["a"] > 0, "north", None))
    nodes.to_parquet("nodes", partition_cols=["region"])
    as_parquet(NODES[:5], Path("nodes/_temporary")), as_parquet(LINKS, Path("edges"))
    printed = run("predict nodes edges --label name --members process --save m.npz -o first.csv")
    assert "nodes has 90 rows" in printed
    as_parquet(nodes.assign(id=nodes["id"].str.upper()), Path("capitals"))
    run("predict capitals edges --model m.npz -o second.csv")
    first, second = (pd.read_csv(name, index_col=0) for name in ("first.csv", "second.csv"))
    first = first.set_axis(first.index.str.upper())
    pd.testing.assert_frame_equal(first.loc[second.index], second, atol=1e-4)


def test_linked_values_without_keys_beside_a_text_file(run):
    _, feat, values = shop()
    products = feat["product"].assign(worth=values[::2]).reset_index(drop=True)
    as_parquet(products, Path("products"))
    feat["maker"].rename_axis("maker").to_csv("makers.csv")
    run("predict products makers.csv --label worth --members process -o out.xlsx")
    found = pd.read_excel("out.xlsx", engine="calamine")
    assert [*found] == ["row", "prediction", "low", "high", "std", "maker"]
    assert found["row"].tolist() == [*range(1, 81)]
    assert found["maker"].tolist() == products["maker"].tolist()


def test_a_folder_of_one_file_a_table_is_read_as_those_files(run):
    Path("all").mkdir()
    NODES.to_parquet("all/nodes.parquet"), LINKS.to_parquet("all/edges.parquet")
    run("predict all --label name --members process -o first.csv")
    run("predict all/nodes.parquet all/edges.parquet --label name --members process -o second.csv")
    assert Path("first.csv").read_text() == Path("second.csv").read_text()


@pytest.mark.parametrize(
    ("arguments", "message", "code"),
    [
        ("empty", "holds no Parquet file", 1),
        ("nodes mixed", "their columns differ", 1),
        ("nodes -o nodes/out.parquet", "would become a part of the input", 2),
        ("nodes --members lag", "Leave it out of --members", 1),
        ("nodes --scheduler nonsense://", "No Dask scheduler answers", 1),
    ],
)
def test_faults_are_named(run, arguments, message, code):
    Path("empty").mkdir()
    as_parquet(NODES, Path("nodes")), as_parquet(LINKS, Path("mixed"))
    LINKS.assign(more=1).to_parquet("mixed/part.3.parquet")
    assert message in run(f"predict {arguments} --label name", code)
