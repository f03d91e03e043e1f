import subprocess
import sys
from pathlib import Path

import dgl
import numpy as np
import pytest
import torch
from dgl.nn import GraphConv

from dgl_bayes_gsl import LAG, DepthGNN
from tests import models
from tests.structure.data import C, D, fit, inputs, planted
from tests.structure.test_scored import Distance, ring

ROOT = Path(__file__).parents[2]

NEW_PROCESS = """
import sys, torch
from dgl_bayes_gsl import LAG
from tests.structure.data import inputs, planted
for path in sys.argv[1:]:
    model, data = LAG.load(path), inputs(planted())
    torch.save([model.predict(*data), *model.uncertainty(*data)], path + ".out")
"""


def test_a_new_process_predicts_the_same(tmp_path):
    data, expected = planted(), {}
    for edges in ("scored", "binary"):
        model, _ = fit(data, {"edges": edges})
        model.save(tmp_path / edges)
        expected[edges] = [model.predict(*inputs(data)), *model.uncertainty(*inputs(data))]
    command = [sys.executable, "-c", NEW_PROCESS, *(tmp_path / edges for edges in expected)]
    subprocess.run(command, cwd=ROOT, check=True)
    actual = {edges: torch.load(tmp_path / f"{edges}.out") for edges in expected}
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def own_parts():
    gnn = models.two_layers(GraphConv(D, 4), GraphConv(4, C))
    return {"gnn": gnn, "scorer": Distance(), "candidates": ring}


def test_own_parts_are_passed_to_load(tmp_path):
    data, path = planted(), tmp_path / "model"
    model, _ = fit(data, own_parts())
    model.double().save(path)
    loaded = LAG.load(path, **own_parts())
    assert torch.equal(loaded.predict(*inputs(data)), model.predict(*inputs(data)))
    for name in own_parts():
        with pytest.raises(ValueError, match=f"your own {name}"):
            LAG.load(path, **own_parts() | {name: None})
    wrong = models.two_layers(GraphConv(D, 4), GraphConv(4, C + 1))
    before = wrong.a.weight.clone()
    with pytest.raises(ValueError, match="do not fit"):
        LAG.load(path, **own_parts() | {"gnn": wrong})
    torch.testing.assert_close(wrong.a.weight, before, rtol=0, atol=0)
    with pytest.raises(ValueError, match="holds a LAG"):
        DepthGNN.load(path)


@pytest.mark.parametrize(
    "change",
    [
        {"candidates": lambda graph, feat: graph},
        {"gnn": models.two_layers(GraphConv(D, 5), GraphConv(5, C))},
    ],
)
def test_a_checkpoint_of_other_parts_is_refused(change, tmp_path):
    fit(planted(), own_parts(), checkpoint=tmp_path / "fit")
    fit(planted(), own_parts(), checkpoint=tmp_path / "fit")
    with pytest.raises(ValueError, match=f"fit with other {next(iter(change))}"):
        fit(planted(), own_parts() | change, checkpoint=tmp_path / "fit")


def test_a_graph_of_candidates_is_saved(tmp_path):
    data = planted()
    model, _ = fit(data, {"candidates": ring(None, data["feat"])})
    model.save(tmp_path / "model")
    loaded = LAG.load(tmp_path / "model")
    assert torch.equal(loaded.predict(*inputs(data)), model.predict(*inputs(data)))
    with pytest.raises(ValueError, match="needs no scorer"):
        LAG.load(tmp_path / "model", scorer=Distance())


@pytest.mark.parametrize("edges", ["scored", "binary"])
def test_format_1_opens_with_the_predictions_it_was_saved_with(edges):
    fixtures = ROOT / "tests/released/format_1/early"
    with np.load(fixtures / "lag_format_1_cases.npz") as case:
        graph, feat, expected = dgl.graph(tuple(case["edges"])), case["feat"], case[edges]
    model = LAG.load(fixtures / f"lag_{edges}_format_1.npz")
    np.testing.assert_allclose(model.predict(graph, feat), expected, atol=1e-5)
