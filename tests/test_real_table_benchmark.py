"""The benchmark on real tables: its protocol, its baselines and its log, on made-up tables."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from benchmarks import boosting, real_tables
from benchmarks.records import Records
from benchmarks.table_features import linked_features, own_features
from benchmarks.table_sets import RANDOM_ROWS, load, score, split

N = 600


def write(folder: Path, task: dict[str, str | None], **tables: dict[str, object]) -> None:
    folder.mkdir()
    (folder / "task.json").write_text(json.dumps(task))
    for name, columns in tables.items():
        pd.DataFrame(columns).to_parquet(folder / f"{name}.parquet")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three data sets whose targets only the relations give away, with keys unlike positions."""
    folder, random = tmp_path_factory.mktemp("tables"), np.random.default_rng(0)
    keys, groups = random.permutation(N) + 1000, np.arange(N) % 3
    task = {"table": "nodes", "target": "y", "task": "classes", "time": None}
    write(
        folder / "cora_text",
        task | {"metric": "accuracy"},
        nodes={
            "id": keys,
            "title": [f"paper {key}" for key in keys],
            "y": pd.Series([*"abc"] * (N // 3)).mask(np.arange(N) < 20),
        },
        edges={
            "src": np.tile(keys, 4),
            "dst": keys[np.tile(groups, 4) + 3 * random.integers(N // 3, size=4 * N)],
            "type": random.choice(["cites", "extends"], 4 * N),
        },
    )
    write(
        folder / "bitcoin_otc",
        task | {"metric": "roc_auc"},
        nodes={"id": keys, "y": pd.array([None, *(groups == 0)[1:]], "boolean")},
        edges={"src": random.permutation(keys), "dst": keys, "rating": np.sign(groups - 0.5)},
    )
    teams = random.integers(30, size=N)
    write(
        folder / "baseball_salaries",
        task | {"table": "contract", "task": "values", "metric": "gamma_deviance", "time": "year"},
        contract={"id": keys, "year": np.arange(N) % 10, "y": np.exp(teams / 6)},
        team={"id": np.arange(30), "wins": np.arange(30)},
        contract__with__team={"src": keys, "dst": teams},
    )
    return folder


def test_the_target_is_no_feature(folder):
    one, several = load(folder, "cora_text"), load(folder, "baseball_salaries")
    assert [*one.feat] == ["title"]
    assert [*several.feat["contract"]] == ["year"]
    assert [*several.graph] == [("contract", "with", "team")]


def test_a_tenth_of_the_known_targets_is_labelled_and_the_rest_is_tested(folder):
    data = load(folder, "cora_text")
    train, test = split(data, "cora_text", 0)
    assert len(train) == 58
    assert sorted([*train, *test]) == sorted(data.truth.dropna().index)
    assert train.equals(split(data, "cora_text", 0)[0])
    assert not train.equals(split(data, "cora_text", 1)[0])


def test_a_time_row_tests_the_latest_dates(folder):
    data = load(folder, "baseball_salaries:time")
    train, test = split(data, "baseball_salaries:time", 0)
    years = data.feat["contract"]["year"]
    assert (len(train), len(test)) == (60, 180)
    assert years[train].max() < years[test].min()


def test_the_gamma_deviance_raises_predictions_to_the_smallest_label(folder):
    data = load(folder, "baseball_salaries")
    keys = split(data, "baseball_salaries", 0)
    floor = 0 * data.truth + data.truth[keys[0]].min()
    assert score(data, -floor, *keys) == score(data, floor, *keys)


def test_no_label_sees_itself():
    walk, train = [sparse.csr_array(np.ones((4, 4)))], np.arange(3)
    means = boosting.label_means(walk, train, np.float32([[1], [2], [6]]), folds=train)
    assert means.ravel().tolist() == [4, 3.5, 1.5, 3]


def test_a_dated_row_reads_a_linked_date_as_an_age(folder):
    data = load(folder, "baseball_salaries")
    data.feat["team"]["founded"] = pd.Timestamp("1900-12-31")
    ages = data.own_table[["year"]].to_numpy() - 1901
    assert np.isclose(linked_features(data).matrix, ages, atol=0.01).all(axis=0).any()


@pytest.mark.parametrize("row", ["cora_text", "bitcoin_otc", "baseball_salaries"])
def test_boosting_finds_what_only_the_relations_hold(folder, row):
    data = load(folder, row)
    train, test = split(data, row, 0)
    own, linked = (
        score(data, boosting.predict(data, features(data), data.truth[train], 0), train, test)
        for features in (own_features, linked_features)
    )
    assert own < 55
    assert linked > 80


def test_the_command_makes_only_the_runs_that_its_log_lacks(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch, "set_flush_denormal", bool)
    flags = "--rows", "bitcoin_otc", "--methods", "boosting", "--results", str(tmp_path)
    for n_seeds in "12":
        monkeypatch.setattr(sys, "argv", ["real_tables", str(folder), *flags, "--seeds", n_seeds])
        real_tables.main()
    assert [run["seed"] for run in Records(tmp_path / "real_tables.jsonl").select()] == [0, 1]
    assert "| bitcoin_otc | not run | 100.0 ± 0.0 | not run |" in capsys.readouterr().out


def test_the_table_pairs_the_seeds_and_leaves_the_time_rows_out_of_its_mean(tmp_path, capsys):
    records = Records(tmp_path / "log.jsonl")
    for row in [*RANDOM_ROWS, "formula_1:time"]:
        for seed in range(2):
            run, gap = {"row": row, "seed": seed}, 2 if row in RANDOM_ROWS else -50
            records.append(run | {"method": "boosting", "score": 10 * seed, "seconds": 2})
            run |= {"expected_score": [0.8, 0.7, 0.9], "model_score": 0.75, "coverage": 0.9}
            records.append(run | {"method": "estimator", "score": 10 * seed + gap, "seconds": 6})
    real_tables.report(records)
    last, honesty = (t.splitlines()[-1] for t in capsys.readouterr().out.strip().split("\n\n"))
    assert honesty == "| formula_1:time | 5.0 ± 0.0 |  | 90.0 ± 0.0 |  |"
    assert last.endswith("| not run | 5.0 ± 5.0 | 7.0 ± 5.0 | 2.0 ± 0.0 | 3.0 |")


def test_a_class_without_a_column_is_not_covered():
    sets = pd.DataFrame({"a": [True, False, True, True], "b": True}, index=[4, 3, 2, 1])
    truth = pd.Series([*"cbaa"], index=[1, 2, 3, 4])
    assert real_tables.set_coverage(sets, truth) == {"coverage": 0.5}


def test_the_estimator_gets_the_training_labels_and_the_time(folder, monkeypatch):
    row = "baseball_salaries:time"
    data, fits = load(folder, row), []
    # The stand-in is exact, but its intervals miss the largest tenth or so of the values.
    model = SimpleNamespace(
        fit=lambda graph, feat, labels, time: fits.append((labels["contract"].index, time)),
        predict=lambda graph, feat: data.truth,
        predict_interval=lambda graph, feat, coverage: pd.DataFrame(
            {"low": 0, "high": data.truth.clip(upper=80)}
        ),
        report=lambda: SimpleNamespace(members={"process": 1.0}, expected_score=(0.9, 0.8, 1.0)),
        score=lambda graph, feat, labels: 1.0,
    )
    monkeypatch.setattr(real_tables, "NodeRegressor", lambda **options: model)
    figures = real_tables.run_estimator(data, row, 0)
    [(keys, time)] = fits
    assert keys.equals(split(data, row, 0)[0])
    assert time == "year"
    assert figures["score"] > 99
    assert figures["coverage_by_fifth"][:4] == [1] * 4
    assert figures["coverage_by_fifth"][4] < figures["coverage"] < 1
