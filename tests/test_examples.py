"""The examples, run as scripts."""

import re
import runpy
import subprocess
import sys
from functools import partialmethod
from pathlib import Path

import dgl
import numpy as np
import pytest
import scipy.sparse
import torch

from benchmarks import datasets
from dgl_bayes_gsl import LAG, DepthGNN
from tests import reference
from tests.models import problem
from tests.reference import relative_error

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")

    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        variables = runpy.run_path(str(ROOT / "examples" / name))
        return variables, capsys.readouterr().out

    return run_script


@pytest.fixture
def short_fits(monkeypatch):
    """The examples' graphs are repaired early, and calibration changes no accuracy."""
    monkeypatch.setattr(LAG, "fit", partialmethod(LAG.fit, epochs=60, calibrate=False))
    monkeypatch.setattr(DepthGNN, "fit", partialmethod(DepthGNN.fit, calibrate=False))


def numbers(label, printed):
    return [float(n.replace(",", "")) for n in re.findall(label + r" (-?[\d,]*\.?\d+)", printed)]


def test_learn_structure_repairs_the_digits(run):
    _, printed = run("learn_structure.py", "--epochs", 80)
    before, after = numbers("accuracy", printed)
    assert after > before + 3
    before, after = numbers("log evidence", printed)
    assert after > before
    assert min(numbers("added:", printed) + numbers("removed:", printed)) > 0


@pytest.mark.usefixtures("short_fits")
def test_an_unchanged_network_gets_a_graph_and_a_depth(run):
    _, printed = run("own_network.py")
    given, learned, deep = numbers("accuracy", printed)
    assert min(learned, deep) > given
    assert 1 <= numbers("scope", printed)[0] < 4


def write_npz(folder, labels=None, n_feats=3):
    feat = scipy.sparse.csr_matrix(np.eye(3, n_feats, dtype="float32")[np.arange(12) % 3])
    masks = {
        f"{part}_mask": np.tile(np.arange(12) // 4 == i, (2, 1))
        for i, part in enumerate(["train", "val", "test"])
    }
    np.savez(
        folder / "ring.npz",
        edges=np.stack([np.arange(12), np.roll(np.arange(12), 1)]).astype("int32"),
        feat_data=feat.data,
        feat_indices=feat.indices,
        feat_indptr=feat.indptr,
        feat_shape=feat.shape,
        labels=np.arange(12) % 3 if labels is None else labels,
        **masks,
    )
    return folder / "ring.npz"


def write_csv(folder):
    (folder / "meta.yaml").write_text(
        "dataset_name: ring\nedge_data:\n- file_name: edges.csv\nnode_data:\n- file_name: nodes.csv"
    )
    edges = [f"{i},{(i + 1) % 12}" for i in range(12)]
    nodes = [f'{i},{i % 3},{i < 4},"{i % 3}, 1"' for i in range(12)]
    (folder / "edges.csv").write_text("\n".join(["src_id,dst_id", *edges]))
    (folder / "nodes.csv").write_text("\n".join(["node_id,label,train_mask,feat", *nodes]))
    return folder


@pytest.mark.parametrize("write", [write_npz, write_csv])
def test_learn_structure_reads_files(run, write, tmp_path):
    _, printed = run(
        "learn_structure.py", "--data", write(tmp_path), "--edges=binary", "--epochs=21"
    )
    assert "12 nodes, 12 edges, 4 labels" in printed
    assert len(numbers("accuracy", printed)) == 2


@pytest.mark.parametrize("script", ["learn_structure.py", "add_uncertainty.py"])
@pytest.mark.parametrize("labels", [(-1, 1) * 6, (1999, 2011, 2024, np.nan) * 3])
def test_the_examples_learn_signs_and_codes(run, script, labels, tmp_path):
    _, printed = run(script, "--data", write_npz(tmp_path, np.array(labels)), "--epochs=2")
    assert len(numbers("accuracy", printed)) == 2
    assert "nan" not in printed


def test_the_examples_say_when_no_label_is_left_to_test_on(run, tmp_path):
    flags = "--data", write_npz(tmp_path, np.array([0, 1, 2, 0] + [-1] * 8)), "--epochs=2"
    assert "test nodes have no labels" in run("learn_structure.py", *flags)[1]
    with pytest.raises(SystemExit, match="too few labels"):
        run("add_uncertainty.py", *flags)


def test_learn_structure_takes_a_dgl_dataset_by_name(run, monkeypatch):
    nodes = torch.arange(12)
    graph = dgl.graph((nodes, nodes.roll(1)))
    graph.ndata.update(feat=torch.eye(3)[nodes % 3], label=nodes % 3)

    class Downloaded:
        def __getitem__(self, index):
            return graph

    monkeypatch.setattr("dgl.data.CoraGraphDataset", Downloaded)
    assert "12 nodes" in run("learn_structure.py", "--data", "Cora", "--epochs", 2)[1]
    with pytest.raises(SystemExit, match="Cannot find 'kora'"):
        run("learn_structure.py", "--data", "kora")


@pytest.mark.parametrize("library", ["dgl", "pyg", "scipy"])
def test_each_library_holds_the_same_edges(run, library):
    libraries, _ = run("graph_libraries.py")
    pytest.importorskip(libraries["LIBRARIES"][library])
    graph = libraries["make_graph"](library, torch.tensor([[0, 1, 2], [1, 1, 0]]), 4)
    if library == "dgl":
        graph.edata["weight"] = torch.ones(3)
    elif library == "pyg":
        graph.edge_weight = torch.ones(3)
    parts = libraries["weighted_edges"](library, graph)
    assert [part.tolist() for part in parts] == [[0, 2], [1, 0], [1, 1]]


def test_without_dgl_the_examples_say_what_needs_it(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "dgl", None)
    monkeypatch.setitem(sys.modules, "torch_geometric", None)
    with pytest.raises(SystemExit, match=r"'cora' is no npz file.* need DGL"):
        run("graph_data.py")[0]["load"]("cora")
    with pytest.raises(SystemExit, match=r"dgl is not installed\. Use --library scipy"):
        run("graph_libraries.py")[0]["make_graph"]("dgl", torch.tensor([[0], [1]]), 2)


def test_benchmarks_read_npz_files(tmp_path):
    data = datasets.load(write_npz(tmp_path))
    assert data.feat.argmax(1).tolist() == data.labels.tolist()
    assert [split.val.nonzero().flatten().tolist() for split in data.standard_splits] == [
        [4, 5, 6, 7]
    ] * 2


def test_add_uncertainty_tempers_an_overconfident_model(run):
    _, printed = run("add_uncertainty.py")
    plain, laplace = numbers("log-likelihood", printed)
    assert laplace > plain


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": np.arange(12) / 5}, "regression targets"),
        ({"labels": np.eye(12, 3, dtype="uint8")}, "multi-label targets"),
        ({"n_feats": 0}, "no node features"),
    ],
)
def test_add_uncertainty_refuses_other_tasks(run, changes, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        run("add_uncertainty.py", "--data", write_npz(tmp_path, **changes))


def test_custom_rule_is_exact(run):
    example, _ = run("custom_rule.py")
    layer, weight, labels = example["layer"], example["edge_weight"], example["labels"]
    src, dst = example["graph"].edges()
    adjacency = torch.zeros(20, 20).double().index_put((dst, src), weight, accumulate=True)
    outputs = (adjacency @ (example["feat"] @ layer.weight.T + layer.bias).tanh())[example["ids"]]
    parameters = list(layer.parameters())
    H = reference.curvature(outputs, parameters, labels, "classification", create_graph=True)
    expected = reference.log_evidence(
        outputs, parameters, labels, "classification", H.diag().diag()
    )
    assert relative_error(example["evidence"], expected) < 1e-8
    assert relative_error(example["gradient"], torch.autograd.grad(expected, weight)[0]) < 1e-8


def test_custom_backend_learns_edges_and_is_unbiased(run):
    example, printed = run("custom_backend.py")
    assert min(numbers("added:", printed) + numbers("removed:", printed)) > 0
    p = problem("norm-both")
    backend = example["SharedProbeGGN"](p.nodes, "classification")
    draws = torch.stack([backend.diag(p.ids, p.targets)[1].detach() for _ in range(400)])
    assert (draws.mean(0) - reference.curvature_of(p).diag()).norm() < 3 * draws.std(0).norm() / 20


@pytest.mark.usefixtures("short_fits")
def test_reuse_graph_helps_a_stock_model_and_draws(run, tmp_path):
    _, printed = run("reuse_graph.py", "--plot", tmp_path / "fit.png")
    assert numbers("edges,", printed)[0] >= 40
    given, learned, _, _ = numbers("accuracy", printed)
    assert learned > given
    assert (tmp_path / "fit.png").stat().st_size > 10_000


def test_the_main_job_on_a_pyg_graph_needs_no_dgl(tmp_path):
    code = """
import gc, runpy, sys
gc.disable()  # It would take a good part of the imports' time.
from torch_geometric.data import Data

sys.path.insert(0, "examples")
runpy.run_path("examples/learn_structure.py")
assert "dgl" not in sys.modules
sys.modules["dgl"] = None
import torch
torch.manual_seed(0)
from dgl_bayes_gsl import NodeClassifier

labels = torch.arange(90) % 3
graph, feat = Data(edge_index=torch.randint(90, (2, 200))), torch.eye(3)[labels]
model = NodeClassifier(["lag"], random_state=0).fit(graph, feat, labels, range(30))
assert model.score(graph, feat, labels) > 0.8
assert isinstance(model.learned_graph(graph, feat), Data)
assert len(model.suspicious_edges(graph, feat, k=10).ids) == 10
"""
    flags = "--library=pyg", "--data", write_npz(tmp_path), "--epochs=2"
    subprocess.run([sys.executable, "-c", code, *flags], cwd=ROOT, check=True)
