"""The command from its files to its outputs."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dgl_bayes_gsl import NodeClassifier, NodeRegressor
from dgl_bayes_gsl.cli.commands import DEMO_FILES

SHOP = Path(__file__).parents[2] / "examples" / "data" / "shop"
QUICK = "--members process"


def read(path):
    return pd.read_csv(path, keep_default_na=False, dtype={0: str})


def write_pets(kinds=("None", "NA")):
    """Only the edges tell the kinds, of which the last eight are unknown."""
    keys, labels = [*map("{:03}".format, range(38)), "7", "=1+1"], [*kinds] * 20
    pd.DataFrame({"pet": keys, "legs": 4, "kind": labels[:32] + [""] * 8}).to_csv(
        "pets.csv", index=False
    )
    pairs = [(keys[a], keys[b]) for a in range(40) for b in range(a % 2, a, 2)]
    pd.DataFrame(pairs, columns=["from", "to"]).to_csv("edges.csv", index=False)
    return keys, labels


def test_the_demo_is_the_fit_of_the_manual_and_its_model_reads_other_files(run):
    printed = run(f"demo {QUICK} --output out.csv --report report.html --save model.npz")
    assert "'plan' as classes, from 150 labels" in printed
    feat, edges = pd.read_csv(DEMO_FILES[0], index_col=0), pd.read_csv(DEMO_FILES[1])
    labels, feat = feat["plan"], feat.drop(columns=["plan", "spend"])
    model = NodeClassifier(["process"], random_state=0, progress=False).fit(edges, feat, labels)
    out = read("out.csv")
    assert [*out][:3] == ["customer", "prediction", "probability of basic"]
    assert out["customer"].tolist() == feat.index.tolist()
    assert out["prediction"].tolist() == model.predict(edges, feat).tolist()
    np.testing.assert_allclose(out.iloc[:, 2:], model.predict_proba(edges, feat), atol=1e-5)
    saved = NodeClassifier.load("model.npz")
    assert Path("report.html").read_text("utf-8") == saved.report().to_html()

    feat.rename(index=str.lower, columns=str.upper).to_excel("june.xlsx")
    edges.iloc[:, ::-1].assign(remark="new").to_parquet("june calls.parquet")
    run("predict 'june calls.parquet' june.xlsx --model model.npz --output again.csv")
    pd.testing.assert_frame_equal(read("again.csv"), out.assign(customer=feat.index.str.lower()))

    assert "needs a table with the columns 'caller', 'callee'. Pass that file too." in run(
        "predict june.xlsx --model model.npz", 1
    )
    feat.assign(age=feat["age"] * 365).to_csv("days.csv")
    assert "Error: days.csv's column 'age'" in run(
        "predict days.csv 'june calls.parquet' --model model.npz", 1
    )


def test_keys_and_classes_stay_text_and_a_failed_run_changes_no_file(run, monkeypatch):
    keys, labels = write_pets()
    run(f"predict pets.csv edges.csv --label KIND {QUICK} --output out.csv --save model.npz")
    assert read("out.csv")["pet"].tolist() == [*keys[:-1], "'=1+1"]
    assert read("out.csv")["prediction"].tolist() == labels

    with open("edges.csv", "a") as file:
        file.write("new,000\n")
    line = "predict pets.csv edges.csv --model model.npz --output out.csv"
    assert "'new', which is no key of pets.csv" in run(line, 1)
    run(line + " --unknown-nodes add")
    assert read("out.csv")["pet"].iloc[-1] == "new"

    def fail(report):
        raise KeyError("page")

    monkeypatch.setattr("dgl_bayes_gsl.diagnostics.report.Report.to_html", fail)
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    line += " --unknown-nodes drop --report report.html"
    assert "Error: KeyError: 'page'" in run(line, 1)
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before
    with pytest.raises(KeyError):
        run("--debug " + line)


def test_a_refusal_names_options_that_work(run):
    _, labels = write_pets(("unknown", "-1"))
    line = f"predict pets.csv edges.csv --label kind {QUICK} --output out.csv"
    assert "--missing if it means unknown, or pass --task classes" in run(line, 1)
    run(line + " --task classes")
    assert read("out.csv")["prediction"].tolist() == labels
    assert "Each of --members must be" in run(line + " --members lag,magic", 1)
    assert "pets.csv has 'pet', 'legs', 'kind'" in run("predict pets.csv --label sort", 1)


def test_three_linked_files_need_no_option_and_may_be_renamed(run):
    shutil.copytree(SHOP, ".", dirs_exist_ok=True)
    line = "predict reviews.csv products.csv makers.csv --label returns"
    printed = run(f"{line} {QUICK} --output out.csv --save model.npz")
    assert "Its column 'maker' links to makers." in printed
    assert set(NodeClassifier.load("model.npz").schema_.relations) == {
        ("shopper", "reviews", "products"),
        ("products", "maker", "makers"),
    }
    for old, new in ("products", "c"), ("reviews", "b"), ("makers", "a"):
        os.rename(f"{old}.csv", f"{new}.csv")
    run("predict a.csv b.csv c.csv --model model.npz --output again.csv")
    pd.testing.assert_frame_equal(read("again.csv"), read("out.csv"))


def test_one_table_predicts_next_year_s_values(run):
    size, year = (
        np.random.default_rng(0).uniform(1, 9, 90).round(2),
        np.repeat(range(2019, 2025), 15),
    )
    sales = pd.DataFrame(
        {"size": size, "Year": year, "loss": np.where(year < 2024, -3 * size, None)}
    )
    sales.astype({"loss": float}).to_csv("sales.csv", sep=";", decimal=",", index=False)
    printed = run(f"predict sales.csv --label loss --time year {QUICK} -o out.csv --save model.npz")
    assert "'loss' as values" in printed
    out = pd.read_csv("out.csv")
    assert [*out] == ["row", "prediction", "low", "high", "std", "Year"]
    np.testing.assert_allclose(out["prediction"][-15:], -3 * size[-15:], atol=1.5)

    sales.drop(columns="Year").to_csv("undated.csv", index=False)
    assert "undated.csv lacks 'Year'" in run("predict undated.csv --model model.npz", 1)
    run("predict sales.csv --model model.npz --coverage 0.5 -o half.csv")
    half = pd.read_csv("half.csv")
    pd.testing.assert_series_equal(half["prediction"], out["prediction"])
    assert (half["high"] - half["low"]).mean() < (out["high"] - out["low"]).mean()
    assert NodeRegressor.load("model.npz").schema_.time == {"nodes": "Year"}


def test_a_model_remembers_the_decimal_mark_and_few_labels_leave_the_intervals_empty(run):
    Path("parts.csv").write_text(
        "part;size;price\n" + "".join(f"p{n};{n},250;{n},5\n" for n in range(1, 8)) + "new;4;\n"
    )
    printed = run(
        f"predict parts.csv --label price --decimal , {QUICK} -o out.csv --save model.npz"
    )
    assert "Warning: The intervals are left empty, since coverage=0.9 needs 9" in printed
    out = pd.read_csv("out.csv", index_col="part")
    assert out["low"].isna().all()
    assert out.loc["p3", "prediction"] < out.loc["new", "prediction"] < out.loc["p5", "prediction"]
    run("predict parts.csv --model model.npz -o again.csv")
    assert Path("again.csv").read_text() == Path("out.csv").read_text()


def test_a_model_from_python_knows_its_numbered_nodes_and_its_foreign_key(run):
    towns = pd.DataFrame({"size": [1.5, 9.5, 2.5, 8.5]}, pd.Index(range(1, 5), name="id"))
    people = pd.DataFrame({"town_id": [1, 2, 3, 4] * 10}, pd.Index(range(100, 140), name="id"))
    graph, feat = {("person", "lives in", "town"): "town_id"}, {"person": people, "town": towns}
    model = NodeClassifier(["process"], random_state=0, progress=False)
    model.fit(graph, feat, {"person": people["town_id"][:30] % 2}).save("model.npz")
    people.to_csv("person.csv")
    towns.to_csv("towns.csv")
    run("predict towns.csv person.csv --model model.npz --output out.csv")
    expected = model.predict_proba(graph, feat)
    np.testing.assert_allclose(read("out.csv").iloc[:, 2:], expected, atol=1e-5)
