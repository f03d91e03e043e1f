"""The benchmarks' harnesses: their measures, which runs they make, and that they still run."""

import importlib
import pkgutil
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import benchmarks
from benchmarks import against_release, learners, networks, tables
from benchmarks.__main__ import main
from benchmarks.planted import planted
from benchmarks.records import Records, current_commit
from benchmarks.rows import DESIGN_ROWS, ROWS, SCORED_ROWS, load, merit, split_of


@pytest.fixture
def harness(monkeypatch, tmp_path):
    """Runs the harness with stand-ins for the methods, and returns the runs that it logged."""
    np.savez(
        tmp_path / "county_election.npz",
        edges=[[0], [1]],
        labels=np.float32([np.nan, *range(29)]),
        **dict.fromkeys(["feat_data", "feat_indices", "feat_indptr"], ()),
        feat_shape=[30, 0],
    )

    def predict(data, split, seed, device="cpu"):
        return data.labels if data.kind == "regression" else torch.eye(10)[data.labels]

    monkeypatch.setattr(learners, "METHODS", dict.fromkeys(learners.METHODS, predict))
    monkeypatch.setattr(torch, "set_flush_denormal", bool)
    records = Records(tmp_path / "learners.jsonl")

    def run(*flags):
        folders = [tmp_path, "--results", tmp_path]
        monkeypatch.setattr(sys, "argv", ["learners", *map(str, [*folders, *flags])])
        n_before = len(records.select())
        learners.main()
        return [(line["row"], line["method"], line["seed"]) for line in records.select()[n_before:]]

    return run


def test_the_rows_are_all_there():
    assert len(SCORED_ROWS) == 22
    assert len(ROWS.keys() & DESIGN_ROWS) == 15


def test_only_the_runs_that_the_log_lacks_are_made(harness):
    flags = "--rows", "digits", "--methods", "MLP", "LAG", "ridge", "--seeds"
    assert harness(*flags, 1) == [("digits", "MLP", 0), ("digits", "LAG", 0)]
    assert harness(*flags, 1) == []
    assert harness(*flags, 2) == [("digits", "MLP", 1), ("digits", "LAG", 1)]


def test_a_small_graph_gets_more_seeds(harness):
    runs = harness("--rows", "digits", "county_election", "--methods", "GCN")
    assert [row for row, _, _ in runs] == ["digits"] * 3 + ["county_election"] * 10


def test_an_unknown_target_is_in_no_mask(harness, tmp_path):
    row = ROWS["county_election"]
    assert sum(split_of(row, load(tmp_path, row), 0)).tolist() == [0] + [1] * 29


def test_micro_f1_gives_each_node_as_many_labels_as_it_has():
    flags = torch.tensor([[1, 0, 1], [0, 1, 0], [0, 0, 1]], dtype=torch.uint8)
    probs = torch.tensor([[0.3, 0.2, 0.1], [0.1, 0.2, 0.0], [0.9, 0.8, 0.7]])
    assert merit(probs, flags, torch.ones(3, dtype=torch.bool)) == 50


def test_a_gap_is_bold_beyond_the_margin_plus_its_error():
    rival = {0: 80, 1: 80, 2: 99}
    assert learners.gap({0: 76, 1: 75.5}, rival) == "-4.2 ± 0.2"
    assert learners.gap({0: 75, 1: 74}, rival) == "**-5.5 ± 0.5**"


@pytest.mark.parametrize(
    "name", [found.name for found in pkgutil.iter_modules(benchmarks.__path__)]
)
def test_every_script_imports(name):
    importlib.import_module(f"benchmarks.{name}")


@pytest.mark.parametrize("name", tables.TABLES)
def test_every_table_has_its_place_and_comes_from_its_log(name, tmp_path):
    page, before = tmp_path / "page.md", tables.PAGE.read_text("utf-8")
    page.write_text(before, "utf-8")
    tables.write(name, page)
    start, after = f"<!-- table: {name} -->", page.read_text("utf-8")
    assert after.startswith(before.partition(start)[0] + start)
    table, _, rest = after.partition(start)[2].partition("<!-- end -->")
    assert before.endswith("<!-- end -->" + rest)
    assert ("| --- |" in table) == tables.log_of(name).path.exists()


@pytest.mark.parametrize("name", tables.TABLES)
def test_a_table_that_was_stopped_early_is_still_written(name, tmp_path, monkeypatch):
    log = tables.log_of(name).path
    monkeypatch.setattr(tables, "RESULTS", shutil.copytree(log.parent, tmp_path / "results"))
    tables.log_of(name).path.write_text(log.read_text().splitlines()[0])
    assert "| --- |" in tables.markdown(name)


def test_the_command_measures_a_table_once_and_rewrites_without_measuring(tmp_path, monkeypatch):
    page, start, calls = tmp_path / "page.md", "<!-- table: layers -->", []
    page.write_text(f"Before.\n{start}stale<!-- end -->\nAfter.")
    monkeypatch.setattr("benchmarks.__main__.PAGE", page)
    monkeypatch.setattr("benchmarks.records.current_commit", lambda: "abc1234")
    monkeypatch.setattr(tables, "RESULTS", tmp_path)
    monkeypatch.setattr(subprocess, "check_output", lambda call, **_: calls.append(call) or "| 1 |")

    def run(source):
        monkeypatch.setattr(sys, "argv", ["benchmarks", str(source), "--tables", "layers"])
        main()
        return page.read_text()

    assert "Not measured yet." in run("--rewrite")
    written = f"Before.\n{start}\n\n| 1 |\n\n*Measured at abc1234.*\n\n<!-- end -->\nAfter."
    assert run(tmp_path) == run(tmp_path) == run("--rewrite") == written
    assert [call[2:] for call in calls] == [["benchmarks.curvature_speed", tmp_path, "--layers"]]
    page.write_text(f"{start}\nProse.\n<!-- table: speed --><!-- end -->")
    with pytest.raises(ValueError, match="end"):
        run("--rewrite")


def test_the_commit_is_marked_once_the_package_has_changed(other):
    assert current_commit(other) is None
    author = "-c user.name=a -c user.email=a@example.org -c commit.gpgsign=false"
    for command in "init", "add .", f"{author} commit -m first":
        subprocess.run(["git", *command.split()], cwd=other, check=True)
    commit = current_commit(other)
    (other / "log.jsonl").write_text("{}")
    assert current_commit(other) == commit
    (other / "dgl_bayes_gsl" / "new.py").write_text("x = 1")
    assert current_commit(other) == commit + "+"


@pytest.mark.parametrize("is_paper_s", [False, True])
def test_the_baselines_on_the_package_s_operations_agree_with_dgl_s_layers(is_paper_s):
    torch.manual_seed(0)
    data, sizes = planted(100), (64, 5, 8)
    graph, stock = networks.undirected_with_loops(data.graph), networks.StockGCN(*sizes)
    fast = networks.TwoLayers(graph, sizes, residual=is_paper_s, layer_norm=is_paper_s).eval()
    fast.weight, fast.last_weight = stock.first.weight, stock.second.weight
    hidden = stock.first(graph, data.feat)
    if is_paper_s:
        hidden = torch.layer_norm(hidden + data.feat @ fast.residual_weight, [5])
    torch.testing.assert_close(fast(graph, data.feat), stock.second(graph, hidden.relu()))


@pytest.fixture
def other(tmp_path):
    """A folder with a stand-in for another version."""
    (tmp_path / "dgl_bayes_gsl").mkdir()
    (tmp_path / "dgl_bayes_gsl" / "__init__.py").write_text("LAG = 'the other version'")
    return tmp_path


def test_a_worker_gets_the_other_version_of_the_package(other):
    code = (
        "import pathlib, sys; from benchmarks.against_release import use_package;"
        "use_package(pathlib.Path(sys.argv[1])); from dgl_bayes_gsl import LAG; print(LAG)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, other], cwd=against_release.HERE)
    assert printed.strip() == b"the other version"


def test_versions_take_turns_and_resume_until_a_source_changes(other, monkeypatch, capsys):
    calls = []

    def call(workers, version, name, seed, warming=False):
        calls.append((version, "warm-up" if warming else seed))
        is_new = version == "this"
        return {"seconds": {"fit": 2 + is_new, "predict": 1}, "accuracy": 80 - is_new * (3 + seed)}

    def run(n_splits):
        flags = "--cases", "LAG, cora public", "--log", other / "log", "--splits", n_splits
        monkeypatch.setattr(sys, "argv", ["against_release", *map(str, [other, other, *flags])])
        calls.clear()
        against_release.main()
        return calls[2:]

    monkeypatch.setattr(against_release.Workers, "_call", call)
    assert run(2) == [("other", 0), ("this", 0), ("this", 1), ("other", 1)]
    assert calls[:2] == [("other", "warm-up"), ("this", "warm-up")]
    assert run(3) == [("other", 2), ("this", 2)]
    row = "| 3 | 80.0 | 76.0 | **-4.0 ± 0.6** | 2 | 3 | **1.50** | 1 | 1 | 1.00 |"
    assert row in capsys.readouterr().out
    (other / "dgl_bayes_gsl" / "new.py").write_text("x = 1")
    assert run(1) == [("other", 0), ("this", 0)]
