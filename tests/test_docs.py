"""The manual: its code runs, its links lead somewhere, and it lists what is exported."""

import datetime
import doctest
import functools
import importlib
import pkgutil
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from dgl_bayes_gsl import LAG, DepthGNN, NodeClassifier, curvature
from dgl_bayes_gsl.ensemble.members import MEMBERS, Member
from dgl_bayes_gsl.features.blocks import BLOCKS, BlockKind
from dgl_bayes_gsl.features.columns import COLUMNS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = ["", ".curvature", ".structure", ".depth", ".distributed", ".metrics", ".plots"]
SHORT_FIT = 10
# Users are handed these, and never make one.
RECORDS = "NoFastRule", "Operation", "Pairs", "Reliability", "Uncertainty"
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
    """A folder to write in, with the examples' data. The networks' fits are short."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dgl_bayes_gsl.curvature.rules._REGISTERED", {})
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


def public_classes():
    modules = (importlib.import_module("dgl_bayes_gsl" + name) for name in MODULES)
    found = (getattr(module, name) for module in modules for name in getattr(module, "__all__", []))
    return {c.__name__: c for c in found if isinstance(c, type) and c.__name__ not in RECORDS}


@pytest.mark.parametrize("name", public_classes())
def test_each_public_class_has_an_example_that_runs(name):
    example = doctest.DocTestParser().get_doctest(public_classes()[name].__doc__, {}, name, None, 0)
    assert doctest.DocTestRunner().run(example) == (0, len(example.examples)) != (0, 0)


def new_file(folder):
    """What the architecture shows as a new file in this folder, and the entry for its table."""
    file, text = {"__name__": "__main__"}, text_of("architecture.md")
    code, name, entry = re.search(
        rf'(# {folder}/.*?)```\s+Add `"(\w+)": (.*?)` ', text, re.S
    ).groups()
    exec(code, file)
    return name, eval(entry, file | {"Member": Member, "BlockKind": BlockKind})


def saved_and_loaded(members, graph, feat, labels):
    NodeClassifier(members, cv=2, random_state=0).fit(graph, feat, labels, range(30)).save(
        "model.npz"
    )
    return NodeClassifier.load("model.npz")


def test_the_new_member_is_stacked_and_saved(clone, monkeypatch):
    monkeypatch.setitem(MEMBERS, *new_file("ensemble/members"))
    labels = torch.arange(60) % 3
    model = saved_and_loaded(["centroids"], None, feat := torch.eye(3)[labels], labels)
    assert model.report().members == {"centroids": 1}
    assert model.score(None, feat, labels) == 1


def test_the_new_kind_of_column_is_read_and_saved(clone, monkeypatch):
    name, kind = new_file("features/columns")
    monkeypatch.setattr("dgl_bayes_gsl.features.tables.COLUMNS", {name: kind} | COLUMNS)
    monkeypatch.setitem(COLUMNS, name, kind)
    hours = np.random.default_rng(0).choice([22, 23, 0, 1, 10, 11, 12, 13], 60)
    feat, is_noon = pd.DataFrame({"at": [*map(datetime.time, hours)]}), abs(hours - 12) < 3
    model = saved_and_loaded(["process"], None, feat, is_noon)
    assert type(model.feature_encoder_.tables["nodes"].columns[0]) is kind
    assert model.predict(
        None, pd.DataFrame({"at": [datetime.time(23, 30), datetime.time(12, 30)]})
    ).tolist() == [False, True]


def test_the_new_kind_of_block_is_read_and_saved(clone, monkeypatch):
    monkeypatch.setitem(BLOCKS, *new_file("features/blocks"))
    random = np.random.default_rng(0)
    edges, feat = random.integers(60, size=(2, 120)), random.normal(size=(60, 1))
    largest = (
        pd.Series(feat[edges.ravel(), 0]).groupby(edges[::-1].ravel()).max().reindex(range(60))
    )
    shares = saved_and_loaded(["process"], edges, feat, largest > largest.median()).report().views
    assert max(shares, key=shares.get) == "largest neighbour"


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
    assert all(f"`{name}`" in text_of("method.md") for name in MEMBERS)


def test_the_architecture_names_every_module():
    for folder, text in ("", text_of("architecture.md")), ("curvature", curvature.__doc__):
        modules = pkgutil.iter_modules([ROOT / "dgl_bayes_gsl" / folder])
        assert {module.name for module in modules} <= set(re.findall(r"`(\w+)/?`", text))
