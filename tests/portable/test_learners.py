"""The learners on each device, where their results must stay."""

import copy

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from dgl_bayes_gsl import LAG, DepthGNN
from dgl_bayes_gsl.ops import compiled
from tests.portable.networks import IN, N_NODES, OUT, PYG, communities

DEPTH = {"hidden": 8, "n_samples": 4, "dropout": 0.1}
BATCHES = {"sampler": [3, 3], "batch_size": 30}
# A constructor, and the settings of its fit.
LEARNERS = {
    "scored": (lambda: LAG(IN, OUT), {}),
    "scored in batches": (lambda: LAG(IN, OUT, hops=2), BATCHES),
    "binary": (lambda: LAG(IN, OUT, edges="binary"), {"steps": 2}),
    "binary in batches": (lambda: LAG(IN, OUT, edges="binary"), {"steps": 2} | BATCHES),
    "diffusion": (lambda: DepthGNN(IN, OUT, 2, **DEPTH), {}),
    "diffusion in batches": (lambda: DepthGNN(IN, OUT, 2, **DEPTH), BATCHES),
    "convolution": (lambda: DepthGNN(IN, OUT, 2, hop="convolution", **DEPTH), {}),
    "convolution in batches": (lambda: DepthGNN(IN, OUT, 2, hop="convolution", **DEPTH), BATCHES),
}


def inputs(device):
    data = communities(device)
    return Data(edge_index=data.edge_index, num_nodes=N_NODES), data.feat, data.weight


def fit(model, device, **settings):
    data, (graph, feat, weight) = communities(device), inputs(device)
    settings = {"edge_weight": weight, "epochs": 16, "lr": 0.1, "progress": False} | settings
    return model.to(device).fit(graph, feat, data.labels, data.train, data.val, **settings)


def answers(model, device):
    given = inputs(device)
    found = [model.predict(*given), *model.uncertainty(*given)]
    if isinstance(model, LAG):
        learned = model.learned_graph(*given)
        found += [learned.edge_index, learned.edge_weight, learned.observed]
        found += [model.suspicious_edges(*given[:2], edge_weight=given[2]).trust]
    else:
        found += [model.edge_probabilities(*given), model.hop_states(*given)]
        found += [model.hop_probabilities(), *model.hop_intervals(), model.active_hops(*given)]
        found += [torch.tensor(model.scope(*given), device=device)]
    assert {tensor.device for tensor in found} == {torch.device(device)}
    return [tensor.cpu() for tensor in found]


def assert_learned(model, device):
    predicted = model.predict(*inputs(device)).argmax(1)
    assert (predicted == communities(device).labels).float().mean() > 0.85


@pytest.mark.parametrize("name", LEARNERS)
def test_learns_and_answers_as_its_saved_copy_does_on_the_cpu(name, device, tmp_path, monkeypatch):
    build, settings = LEARNERS[name]
    with monkeypatch.context() as patch:
        patch.setattr(compiled, "COMPILED_DTYPES", ())
        fit(model := build(), device, **settings)
        assert_learned(model, device)
        found = answers(model, device)
    model.save(tmp_path / "model.npz")
    loaded = type(model).load(tmp_path / "model.npz")
    assert_close(found, answers(loaded, "cpu"), atol=2e-4, rtol=1e-3)
    assert_close(found, answers(loaded.to(device), device), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("name", ["scored", "binary", "diffusion", "convolution"])
def test_a_model_reads_inputs_from_the_cpu_and_in_batches(name, device):
    fit(model := LEARNERS[name][0](), "cpu", epochs=4)
    expected, given = model.predict(*inputs("cpu")).to(device), inputs("cpu")
    batches = {"sampler": [-1] * (4 if name == "scored" else 2), "batch_size": 20}
    assert_close(model.to(device).predict(*given), expected, atol=1e-4, rtol=0)
    assert_close(model.predict(*given, **batches), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["scored", "binary", "diffusion in batches", "convolution"])
def test_an_interrupted_fit_resumes_to_the_same_model(name, device, tmp_path):
    def interrupt(record):
        if record["epoch"] == 5:
            raise KeyboardInterrupt

    def run(**changes):
        torch.manual_seed(0)
        fit(model := build().double(), device, **settings, epochs=8, **changes)
        return model.predict(*inputs(device))

    (build, settings), file = (
        LEARNERS[name],
        {"checkpoint": tmp_path / "fit", "checkpoint_every": 2},
    )
    with pytest.raises(KeyboardInterrupt):
        run(**file, callback=interrupt)
    epochs = []
    assert_close(run(**file, callback=epochs.append), run(), atol=1e-6, rtol=0)
    assert 0 < len(epochs) < 8


@pytest.mark.parametrize("learner", [LAG, DepthGNN])
def test_sparse_features_and_no_graph(learner, device):
    data = communities(device)
    words = torch.cat([data.feat * (data.feat > 1.5), data.feat.new_zeros(N_NODES, 140)], dim=1)
    model, graph = learner(IN + 140, OUT).to(device), None if learner is LAG else data.edge_index
    model.fit(graph, words.to_sparse_csr(), data.labels, data.train, epochs=6, progress=False)
    found = model.predict(graph, words.to_sparse_csr())
    assert found.device == device
    assert_close(found.cpu(), model.cpu().predict(graph, words), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("name", "edges"), [*((n, "scored") for n in PYG), ("stock", "binary")])
def test_lag_with_a_pyg_network(name, edges, device):
    model = LAG(IN, OUT, PYG[name](), edges)
    history = fit(model, device, update_every=5, steps=1)
    assert torch.tensor([record["evidence"] for record in history]).isfinite().any()
    assert_learned(model, device)
    found = answers(model, device)
    assert_close(found, answers(copy.deepcopy(model).cpu(), "cpu"), atol=2e-4, rtol=1e-3)
