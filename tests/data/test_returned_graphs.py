"""A learned graph keeps its weights when it is copied, moved or stored."""

import copy
import io
import pickle

import dgl
import networkx as nx
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from dgl_bayes_gsl import LAG
from dgl_bayes_gsl.data import adapter, given_or_own, list_edges
from tests.data.kinds import FEAT, IN, KINDS, LABELS, OUT, TRAIN, N, edge_index, learned_parts


@pytest.fixture(scope="module")
def lag():
    torch.manual_seed(0)
    model = LAG(IN, OUT, candidates=2)
    model.fit(edge_index(), FEAT, LABELS, TRAIN, epochs=2, progress=False)
    return model


@pytest.fixture
def learned(lag):
    return lag.learned_graph(edge_index(), FEAT)


def stored(graph, **options):
    torch.save(graph, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


def copies(graph):
    yield from (copy.copy(graph), copy.deepcopy(graph), pickle.loads(pickle.dumps(graph)))
    yield stored(graph, weights_only=False)
    # The values of a matrix are its weights, so it has no other dtype or order to take.
    of_ids = () if getattr(graph, "is_sparse", False) else ("contiguous", "int", "long")
    for method in ("copy", "clone", "cpu", "detach", *of_ids):
        if hasattr(graph, method):
            yield getattr(graph, method)()
    if hasattr(graph, "to"):
        yield graph.to("cpu")
    if isinstance(graph, torch.Tensor):
        yield from (torch.clone(graph), graph.to("cpu", copy=True))


@pytest.mark.parametrize(
    "name", ["dgl int32", "pyg", "tensor", "array", "adj_t", "csr_matrix", "DiGraph"]
)
def test_every_copy_has_the_weights_and_the_next_model_reads_them(name, lag):
    graph, edge_weight, _ = KINDS[name]()
    learned = lag.learned_graph(graph, FEAT, edge_weight)
    expected = learned_parts(learned)
    assert len(expected[0].unique()) > 10
    for twin in copies(learned):
        assert_close(learned_parts(twin), expected)
        edges = list_edges(twin, N, given_or_own(twin, None))
        found = torch.zeros(N, N).index_put((edges.src, edges.dst), edges.weight.float())
        assert_close(found, expected[0])


def test_the_weights_of_an_edge_index_follow_its_device_but_not_its_dtype(learned):
    moved = learned.to("meta", torch.int32)
    assert all(part.is_meta for part in (moved, moved.edge_weight, moved.observed))
    assert (moved.edge_weight.dtype, moved.observed.dtype) == (torch.float32, torch.bool)


def test_a_clone_shares_no_weights(learned):
    learned.clone().edge_weight.zero_()
    assert learned.edge_weight.all()


@pytest.mark.skipif(not hasattr(torch.serialization, "add_safe_globals"), reason="needs torch 2.4")
def test_torch_load_opens_an_edge_index_without_running_code(learned):
    assert_close(learned_parts(stored(learned, weights_only=True)), learned_parts(learned))


def test_chosen_edges_keep_their_weights(learned):
    heavy, ends = learned.edge_weight > 0.5, torch.stack(tuple(learned))
    for chosen in heavy, heavy.numpy(), heavy.nonzero()[:, 0], [3, 1], slice(2, 30, 3):
        for part in learned[:, chosen], learned[..., chosen], learned[:][:, chosen]:
            assert part.equal(ends[:, chosen])
            assert part.edge_weight.equal(learned.edge_weight[chosen])
            assert part.observed.equal(learned.observed[chosen])


def test_other_operations_give_plain_tensors(learned):
    results = learned[0], learned[:, 0], learned[:1], learned[[1, 0]], learned.T, learned + 1
    results += torch.cat([learned, learned], 1), learned.flip(1), learned[:, None], *learned
    assert {type(result) for result in results} == {torch.Tensor}
    assert learned.numpy().shape == (2, len(learned.edge_weight))


def test_an_edge_index_serves_the_graph_libraries(learned):
    ends, weight = torch.stack(tuple(learned)), learned.edge_weight
    assert_close((layer := GCNConv(IN, OUT))(FEAT, learned, weight), layer(FEAT, ends, weight))
    for layer in GATConv(IN, OUT), SAGEConv(IN, OUT):
        assert_close(layer(FEAT, learned), layer(FEAT, ends))
        assert type(layer(FEAT, learned)) is torch.Tensor
    batch = Batch.from_data_list([Data(FEAT, learned, edge_weight=weight)] * 2).to("cpu")
    assert batch.edge_index.equal(torch.cat([ends, ends + N], dim=1))
    assert dgl.graph(tuple(learned)).num_edges() == nx.DiGraph(learned.T.tolist()).size()


def test_a_network_gets_a_plain_edge_index():
    assert type(adapter("edge_index").write(list_edges(edge_index(), N))) is torch.Tensor
