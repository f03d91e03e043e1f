"""The manual: its code runs, its links lead somewhere, and it lists what is exported."""

import functools
import importlib
import pkgutil
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from dgl_bayes_gsl import LAG, DepthGNN, NodeClassifier, curvature
from dgl_bayes_gsl.estimators import fitting, saving
from dgl_bayes_gsl.estimators.members import MEMBERS, Member

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = ["", ".curvature", ".structure", ".depth", ".distributed", ".metrics", ".plots"]
SHORT_FIT = 10
# examples/data/generate.py gives these customers a wrong plan.
MISTAKES = {"C000", "C001", "C002"}


def text_of(name):
    return (ROOT / "docs" / name).read_text()


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


def shortened(fit):
    return functools.wraps(fit)(lambda *given, **kw: fit(*given, **kw | {"epochs": SHORT_FIT}))


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A folder to write in, with the examples' data. Fits are short, and pool two members."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dgl_bayes_gsl.curvature.rules._REGISTERED", {})
    monkeypatch.setattr(fitting, "default_members", lambda _: ["lag", "process"])
    for learner in LAG, DepthGNN:
        monkeypatch.setattr(learner, "fit", shortened(learner.fit))
    torch.manual_seed(0)
    return tmp_path


@pytest.mark.filterwarnings("error:The member")
@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_code_runs(page, clone):
    variables = {"__name__": "__main__"}
    exec(code_of(page), variables)
    if "probs" in variables:
        np.testing.assert_allclose(np.asarray(variables["probs"]).sum(axis=1), 1, rtol=1e-5)
    if page.name == "tutorial.md":
        assert set(variables["model"].doubtful_labels(3).ids) == MISTAKES
        assert variables["model"].report().graph_gain.low > 0


def test_the_new_member_is_pooled_and_saved(clone, monkeypatch):
    file = {"__name__": "__main__"}
    exec(re.search(r"(# estimators/members/.*?)```", text_of("architecture.md"), re.S)[1], file)
    member = Member(file["fit"], "none", on_all=False, on_folds=True)
    monkeypatch.setitem(MEMBERS, "centroids", member)
    monkeypatch.setitem(saving._RECORDS, "centroids", file["Centroids"])
    monkeypatch.setitem(saving._NAMES, file["Centroids"], "centroids")
    labels = torch.arange(60) % 3
    feat = torch.eye(3)[labels]
    model = NodeClassifier(["centroids"], random_state=0).fit(None, feat, labels, range(30))
    model.save("model.npz")
    assert model.report().members == {"centroids": 1}
    assert NodeClassifier.load("model.npz").score(None, feat, labels) == 1


def classify_tables(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["classify_tables.py", *arguments])
    return runpy.run_path("examples/classify_tables.py")


def test_the_main_example_reports_and_draws(clone, monkeypatch, capsys):
    model = classify_tables(monkeypatch, "--members", "process", "--plot", "report.png")["model"]
    assert "The graph helps" in capsys.readouterr().out
    assert set(model.doubtful_labels(3).ids) == MISTAKES
    assert (clone / "report.png").stat().st_size > 10_000


def test_the_main_example_reads_keys_as_text(clone, monkeypatch):
    keys, kinds = [*map("{:03}".format, range(22)), "7", "NA"], ["cat", "dog"] * 12
    known = kinds[:16] + [""] * 8
    pd.DataFrame({"kind": known, "legs": [4, 5] * 12}, keys).to_csv("nodes.csv")
    pd.DataFrame({"from": keys[2:], "to": keys[:-2]}).to_csv("edges.csv", index=False)
    flags = "--label", "kind", "--members", "process", "--output", "out.csv"
    classify_tables(monkeypatch, "nodes.csv", "edges.csv", *flags)
    written = pd.read_csv("out.csv", keep_default_na=False)
    assert written.iloc[:, 0].tolist() == keys
    assert written["predicted kind"].tolist() == kinds


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor and not anchor.startswith("dgl_bayes_gsl."):  # The site's build checks those.
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    for path in re.findall(r"\b(?:examples|benchmarks|scripts|tests)/[\w/.-]*\w", page.read_text()):
        assert (ROOT / path).exists(), path


@pytest.mark.parametrize("module", MODULES)
def test_the_api_pages_have_every_export(module):
    exported = set(importlib.import_module("dgl_bayes_gsl" + module).__all__)
    assert exported <= set(re.findall(r"`(\w+)`", text_of("api.md")))
    shown = set(re.findall(r"\w+", " ".join(re.findall(r"::: (.*)", text_of("reference.md")))))
    assert exported <= shown or f"::: dgl_bayes_gsl{module}\n" in text_of("reference.md")


def test_the_manual_names_every_member():
    assert all(f"`{name}`" in text_of("classify.md") for name in MEMBERS)


def test_the_architecture_names_every_module():
    for folder, text in ("", text_of("architecture.md")), ("curvature", curvature.__doc__):
        modules = pkgutil.iter_modules([ROOT / "dgl_bayes_gsl" / folder])
        assert {module.name for module in modules} <= set(re.findall(r"`(\w+)/?`", text))
