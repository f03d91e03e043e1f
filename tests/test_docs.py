"""The manual: its code runs, its links lead somewhere, and it lists what is exported."""

import importlib
import re
from pathlib import Path

import dgl
import pytest
import torch

from dgl_bayes_gsl import DepthGNN

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.filterwarnings("ignore:Dataloader CPU affinity")
@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dgl_bayes_gsl.curvature.rules._REGISTERED", {})
    torch.manual_seed(0)
    nodes = torch.arange(12)
    # What the pages take as the reader's own.
    variables = {
        "DepthGNN": DepthGNN,
        "in_feats": 3,
        "n_classes": 3,
        "graph": dgl.graph((nodes, nodes.roll(3))),
        "feat": torch.eye(3)[nodes % 3] + 0.1 * torch.randn(12, 3),
        "labels": nodes % 3,
        "train_mask": nodes < 6,
        "val_mask": nodes > 8,
    }
    exec(code_of(page), variables)
    if "probs" in variables:
        torch.testing.assert_close(variables["probs"].sum(1), torch.ones(len(variables["probs"])))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    "module", ["", ".curvature", ".structure", ".depth", ".distributed", ".metrics", ".plots"]
)
def test_the_api_page_names_every_export(module):
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "api.md").read_text()))
    assert set(importlib.import_module("dgl_bayes_gsl" + module).__all__) <= named
