"""An output replaces no input, appears whole or not at all, and holds no formula."""

import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from dgl_bayes_gsl.cli import results

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--label y --output nodes.csv", "would replace the input nodes.csv"),
        ("--label y --report folder/../nodes.csv", "would replace the input"),
        ("--label y --save soft.csv", "would replace the input"),
        ("--label y --output hard.csv", "would replace the input"),
        ("--model model.npz --report model.npz", "would replace the input model.npz"),
        ("--label y --output new.csv --report ./NEW.csv", "would replace the file of --output"),
        ("--label y --output new.csv --save ahead.csv", "would replace the file of --output"),
        ("--label y --output folder", "is a directory"),
        ("--label y --save nowhere/model.npz", "does not exist"),
        ("--label y --report pipe", "no ordinary file"),
        (f"--label y --report {'long' * 60}", "Cannot write"),
        ("--label y --output out.json", "must end in one of .csv"),
        ("--model model.npz --seed 1", "--seed is for a new fit"),
        ("--label y --link author", "TABLE.COLUMN=TABLE"),
        ("--label y --encoding klingon", "no text encoding"),
        ("", "Pass --label COLUMN"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(run, options, message):
    for name in "nodes.csv", "model.npz":
        Path(name).write_text("kept")
    Path("folder").mkdir()
    Path("soft.csv").symlink_to("nodes.csv")
    Path("ahead.csv").symlink_to("new.csv")
    os.link("nodes.csv", "hard.csv")
    os.mkfifo("pipe")
    before = sorted(os.listdir())
    assert message in run(f"predict nodes.csv {options}", 2)
    assert sorted(os.listdir()) == before
    assert Path("nodes.csv").read_text() == "kept"


def test_help_and_usage_errors_need_no_torch():
    code = """
import runpy, sys

for sys.argv[1:] in ["predict", "--help"], ["demo", "--output", "out.json"]:
    try:
        runpy.run_module("dgl_bayes_gsl", run_name="__main__")
    except SystemExit as end:
        print(end.code, *sys.modules.keys() & {"torch", "pandas"})
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert done.stdout.split()[-2:] == [b"0", b"2"]


TEXTS = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\tx", "-1+1", "{=1+1}", "-3", "-2.5e3", "a=b"]


def written(ending):
    table = pd.DataFrame({"=key": TEXTS, "prediction": -1.5})
    results.write(iter([table[:2], table[2:]]), file := io.BytesIO(), ending)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize(("ending", "separator"), [(".csv", ","), (".tsv", "\t")])
def test_a_formula_gets_an_apostrophe_and_a_negative_number_does_not(ending, separator):
    table = pd.read_csv(written(ending), sep=separator)
    assert table["'=key"].tolist() == [f"'{text}" for text in TEXTS[:7]] + TEXTS[7:]
    assert (table["prediction"] == -1.5).all()


def test_typed_files_hold_the_text_itself():
    assert pd.read_parquet(written(".parquet"))["=key"].tolist() == TEXTS
    assert pd.read_excel(written(".xlsx"), engine="calamine")["=key"].tolist() == TEXTS
    assert b"<f" not in zipfile.ZipFile(written(".xlsx")).read("xl/worksheets/sheet1.xml")
