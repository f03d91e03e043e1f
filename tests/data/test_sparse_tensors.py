"""PyG's ``adj_t``, bare or in a ``Data``, against what ``ToSparseTensor`` makes of an edge list."""

from types import SimpleNamespace

import pytest
import torch
from matplotlib.figure import Figure
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCNConv, SimpleConv
from torch_geometric.transforms import ToSparseTensor

from dgl_bayes_gsl import LAG, DepthGNN, NodeClassifier
from dgl_bayes_gsl.data import given_or_own, list_edges, own_weight
from dgl_bayes_gsl.depth import MaskedConv
from dgl_bayes_gsl.plots import plot_graph_change
from tests.data.kinds import FEAT, IN, LABELS, OUT, TRAIN, WEIGHT, N, edge_index
from tests.data.test_kinds import fitted

pytestmark = pytest.mark.filterwarnings("ignore:The fit is degenerate", "ignore:Sparse")
LAYOUTS = [torch.sparse_csr, torch.sparse_coo, torch.sparse_csc]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def transformed(weight=WEIGHT, **options):
    return ToSparseTensor(**options)(Data(FEAT, edge_index(), y=LABELS, edge_weight=weight))


def test_messages_go_the_way_that_they_go_in_pyg():
    adj_t = transformed().adj_t
    layer = MaskedConv(IN, "none", skip=False)
    assert_close(layer(adj_t, FEAT), (SimpleConv()(FEAT, adj_t) @ layer.weight).relu())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("is_bare", [True, False])
def test_a_learned_adjacency_comes_back_as_it_was_given(layout, is_bare):
    data = transformed()
    data.adj_t = data.adj_t.to_sparse_coo().to_sparse(layout=layout)
    graph = data.adj_t if is_bare else data
    model = fitted(LAG(IN, OUT, candidates=2, symmetric=False), graph)
    learned, listed = (
        model.learned_graph(graph, FEAT),
        model.learned_graph(edge_index(), FEAT, WEIGHT),
    )
    adj_t, layer = learned if is_bare else learned.adj_t, GCNConv(IN, OUT, normalize=False)
    assert adj_t.layout == layout
    assert_close(layer(FEAT, adj_t), layer(FEAT, listed, listed.edge_weight))
    assert_close(model.predict(learned.clone().to("cpu"), FEAT), model.predict(listed, FEAT))
    if not is_bare:
        assert set(learned.keys()) == {"adj_t", "observed", "x", "y", "num_nodes"}
        by_destination = (listed[1] * N + listed[0]).argsort()
        assert learned.observed.equal(listed.observed[by_destination])


def test_only_values_other_than_one_are_weights():
    assert own_weight(transformed(None)) is None
    assert own_weight(transformed(None).adj_t) is None
    kept = transformed(attr=None)
    assert own_weight(kept) is kept.edge_weight
    layer = MaskedConv(IN)
    assert_close(layer(kept, FEAT), layer(transformed(), FEAT))


def test_an_edge_index_beside_the_adjacency_decides():
    data = transformed(remove_edge_index=False)
    data.adj_t = torch.eye(N).to_sparse()
    assert list_edges(data, N).n_edges == len(WEIGHT)
    assert own_weight(data) is data.edge_weight


def test_repeated_entries_add_up():
    adj_t = torch.sparse_coo_tensor([[2, 1, 2], [0, 0, 0]], [1.0, 1.0, 1.0], (3, 3))
    edges = list_edges(adj_t, 3, given_or_own(adj_t, None))
    assert [edges.src.tolist(), edges.dst.tolist(), edges.weight.tolist()] == [
        [0, 0],
        [1, 2],
        [1, 2],
    ]


def test_the_class_of_torch_sparse_is_read_too():
    adj_t = transformed().adj_t
    data = Data(FEAT, adj_t=SimpleNamespace(to_torch_sparse_coo_tensor=adj_t.to_sparse_coo))
    assert_close((layer := MaskedConv(IN))(data, FEAT), layer(adj_t, FEAT))


def test_no_edge_joins_the_parts_of_a_batch():
    part = ToSparseTensor()(Data(FEAT[:5], torch.tensor([[0, 1, 2], [1, 2, 4]])))
    batch = Batch.from_data_list([part] * 3)
    learned = fitted(LAG(IN, OUT), batch).learned_graph(batch, FEAT).adj_t.to_dense()
    assert not learned[:5, 5:].any()
    assert learned[:5, :5].count_nonzero() > 5 + 2 * 3


def test_an_estimator_takes_it():
    model = NodeClassifier(["process"], random_state=0, progress=False)
    found = model.fit(transformed(), FEAT, LABELS, TRAIN).predict_proba(transformed().adj_t, FEAT)
    assert_close(found, model.predict_proba(edge_index(), FEAT, WEIGHT))


def test_binary_edges_can_be_drawn():
    graph = transformed(None).adj_t
    learned = fitted(LAG(IN, OUT, edges="binary"), graph, steps=1).learned_graph(graph, FEAT)
    axes = plot_graph_change(graph, learned, LABELS, Figure().subplots(1, 2))
    assert len(axes[1].collections[0].get_segments()) >= 30


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (torch.ones(2, N).to_sparse(), r"shape \(2, 15\), but an adjacency is square"),
        (torch.eye(N + 1).to_sparse(), f"{N + 1} nodes, but feat has {N}"),
        (-torch.eye(N).to_sparse(), r"^graph\.values\(\) must be finite"),
        (Data(adj_t=-torch.eye(N).to_sparse()), r"^graph\.adj_t\.values\(\) must be finite"),
        (torch.full((N, N, 2), 2.0).to_sparse(2), "must hold one weight"),
        (Data(adj_t=torch.eye(N)), "dense adjacency"),
    ],
)
def test_a_malformed_one_is_refused(graph, message):
    with pytest.raises(ValueError, match=message):
        DepthGNN(IN, OUT).predict(graph, FEAT)
