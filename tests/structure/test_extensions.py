"""The graph adapter and the curvature rule of docs/architecture.md, each with its table entry."""

import logging
import re
import sys
from pathlib import Path
from types import ModuleType

import torch
from dgl.nn import GraphConv

from dgl_bayes_gsl import NodeModel, log_evidence
from dgl_bayes_gsl.curvature import rules
from dgl_bayes_gsl.data import adapters
from tests import models
from tests.structure.data import C, D, fit, inputs, planted

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "architecture.md").read_text()


def file_on_page(path):
    module = ModuleType(path)
    exec(re.search(rf"```python\n(# {path}\n.*?)```", PAGE, re.DOTALL)[1], vars(module))
    return module


def test_an_adapter_is_one_file_and_one_entry(monkeypatch):
    module = file_on_page("data/adapters/triples.py")
    monkeypatch.setitem(sys.modules, f"{adapters.__name__}.triples", module)
    monkeypatch.setitem(adapters._ADAPTERS, "triples", ("a list of triples", "builtins.list"))
    data = planted()
    listed = data | {
        "graph": [(i, j, 1.0) for i, j in torch.stack(data["graph"].edges()).T.tolist()]
    }
    (expected, _), (model, _) = fit(data), fit(listed)
    assert torch.equal(model.predict(*inputs(listed)), expected.predict(*inputs(data)))
    weight = expected.learned_graph(*inputs(data)).edata["weight"]
    assert [edge[2] for edge in model.learned_graph(*inputs(listed))] == weight.tolist()


def test_a_rule_is_one_file_and_one_entry(monkeypatch, caplog):
    data = planted()
    gnn = models.Net(lambda m, conv, x: conv(m.a, x).sin(), a=GraphConv(D, C)).double()
    nodes = NodeModel(gnn, data["graph"].add_self_loop(), data["feat"].double())
    caplog.set_level(logging.INFO, "dgl_bayes_gsl.curvature")
    general = log_evidence(nodes, data["train_mask"], data["labels"])
    assert "SinBackward0" in caplog.text
    caplog.clear()
    page, file = (DOCS / "extending.md").read_text(), {}
    exec(re.search(r"def sine.*?\n\n", page, re.DOTALL)[0], file)
    monkeypatch.setitem(rules._RULES, "SinBackward0", file["sine"])
    torch.testing.assert_close(log_evidence(nodes, data["train_mask"], data["labels"]), general)
    assert not caplog.text
