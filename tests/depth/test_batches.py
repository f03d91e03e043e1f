"""Mini-batches and several processes, against the whole graph."""

from functools import partial
from unittest import mock

import dgl
import numpy as np
import pytest
import torch
from dgl.dataloading import MultiLayerFullNeighborSampler, NeighborSampler, ShaDowKHopSampler

from dgl_bayes_gsl import DepthGNN
from dgl_bayes_gsl.data import Batching
from dgl_bayes_gsl.depth import Consistency
from dgl_bayes_gsl.depth.kernels import histogram_of
from dgl_bayes_gsl.training.fit import descend
from tests import real_inputs
from tests.depth import reference
from tests.depth.reference import planted, scrambled, tiny, with_gradient
from tests.processes import on_two_processes

FULL = MultiLayerFullNeighborSampler(3)
PROBLEM = tiny(n_nodes=30, n_edges=35)
each_full_sampler = pytest.mark.parametrize("sampler", [FULL, [-1] * 3], ids=["DGL", "list"])
VARIANTS = [{}, {"skip": False}, {"hop": "convolution"}, {"alpha": 0.1, "kernel": "polynomial"}]


def step_losses(model, weight=None, **settings):
    """An epoch's, all under one draw of the masks, and with a consistency term of weight 0."""
    fit = reference.elbo_fit(model, PROBLEM, weight, consistency=1, **settings)
    fit._consistency, draw = Consistency(15, strength=0), model.process.draw_masks
    with mock.patch.object(model.process, "draw_masks", lambda g: torch.manual_seed(1) and draw(g)):
        return [fit._loss(step) for step in fit._steps]


@each_full_sampler
@pytest.mark.parametrize("options", VARIANTS)
def test_full_neighbourhoods_predict_as_the_whole_graph_does(options, sampler):
    model = scrambled(n_samples=3, **options)
    inputs = PROBLEM.graph, PROBLEM.feat, torch.rand(PROBLEM.graph.num_edges())
    for method in (model.predict, model.predict_samples, model.uncertainty, model.scope):
        batched = method(*inputs, seed=4, sampler=sampler, batch_size=11)
        torch.testing.assert_close(batched, method(*inputs, seed=4))


def test_sparse_features_in_batches():
    model = DepthGNN(80, 3, 3, n_samples=2).double()
    inputs = real_inputs.graph_of(), real_inputs.WORDS.to_sparse()
    torch.testing.assert_close(model.predict(*inputs, sampler=FULL), model.predict(*inputs))


@each_full_sampler
@pytest.mark.parametrize("batch_size", [2, 100])
@pytest.mark.parametrize("options", VARIANTS)
def test_an_epochs_batches_average_to_the_whole_elbo_and_its_gradient(options, batch_size, sampler):
    model, weight = scrambled(**options), torch.rand(PROBLEM.graph.num_edges())
    parts = step_losses(model, weight, sampler=sampler, batch_size=batch_size)
    assert (len(parts) > 1) == (batch_size == 2)
    (whole,) = step_losses(model, weight)
    torch.testing.assert_close(
        with_gradient(torch.stack(parts).mean(), model), with_gradient(whole, model)
    )


def test_parts_of_the_consistency_term_add_up_to_the_whole():
    whole, parts = Consistency(2, warm_up=1), Consistency(2, warm_up=1)
    for epoch, rows in enumerate(torch.randn(3, 12, 4).double()):
        # Each part guards the classes' shares in it, so all parts get equal shares.
        logits = torch.cat([rows.roll(shift, dims=1) for shift in range(4)])
        batches = (torch.randperm(12)[:, None] + 12 * torch.arange(4)).flatten().split(20)
        total, expected = sum(parts.of_part(logits[b], b, 48, 48) for b in batches), whole(logits)
        # The first epoch holds the warm-up.
        assert epoch == 0 or total.item() == pytest.approx(expected.item(), rel=1e-12)


@pytest.mark.parametrize("sampler", [NeighborSampler([2]), [2]], ids=["DGL", "list"])
def test_a_sampled_hop_is_unbiased(sampler):
    torch.manual_seed(0)
    model, (graph, feat, *_) = scrambled(truncation=1), tiny(n_edges=60)
    weight = torch.rand(graph.num_edges())
    prepared = model._prepared(graph, feat, weight)
    batches = (prepared.batch(torch.arange(12), Batching(sampler))[0] for _ in range(300))
    with torch.no_grad():
        draws = torch.stack([model.network(b, model.process.mean_masks(b)) for b in batches])
        error = (draws.mean(dim=0) - model(graph, feat, weight)).abs()
    assert draws.std(dim=0).max() > 0.01
    assert (error <= 5 * draws.std(dim=0) / 300**0.5 + 1e-12).all()


@pytest.mark.parametrize("name", ["rbf", "polynomial"])
def test_the_histogram_gives_the_mean_of_many_edges(name):
    kernel = scrambled(kernel=name).process.kernel
    measured = -14 * torch.rand(100_000).double() ** 3
    histogram = histogram_of(measured)
    assert len(histogram.values) < 20_000
    torch.testing.assert_close(
        kernel(measured[:99], histogram), kernel(measured)[:99], rtol=1e-6, atol=0
    )


@pytest.mark.parametrize("sampler", [NeighborSampler([5, 5]), [5, 5]], ids=["DGL", "list"])
def test_a_fit_in_batches_learns_the_labels(sampler):
    torch.manual_seed(0)
    problem, model = planted(1), DepthGNN(4, 2, 2)
    options = {"sampler": sampler, "batch_size": 128, "val_every": 15, "progress": False}
    history = model.fit(*problem, ~problem.train, epochs=40, lr=0.03, **options)
    assert [r["epoch"] for r in history if not np.isnan(r["val_loss"])] == [15, 30, 40]
    assert [r["epoch"] for r in history if r["kept"]] in ([15], [30], [40])
    state = torch.get_rng_state()
    probs, again = (model.predict(*problem[:2], sampler=sampler) for _ in range(2))
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(probs, again)
    assert (probs.argmax(dim=1) == problem.labels).float().mean() > 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 4}, "needs a sampler"),
        ({"sampler": FULL, "batch_size": 0}, "batch_size"),
        ({"sampler": NeighborSampler([2, 2])}, "2 blocks, but the network has 3 hops"),
        ({"sampler": [2, 2]}, "2 blocks, but the network has 3 hops"),
        ({"sampler": [2, 0, 2]}, "positive fan-outs"),
        ({"sampler": NeighborSampler([2] * 3, prob="p")}, "uniformly"),
        ({"sampler": ShaDowKHopSampler([2] * 3)}, "block samplers"),
        ({"sampler": FULL, "distributed": True}, "init_process_group"),
    ],
)
def test_bad_batching_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        scrambled().fit(*PROBLEM, **options)


@pytest.mark.parametrize("sampler", [None, MultiLayerFullNeighborSampler(1), [-1]])
def test_a_hub_with_100_000_neighbours(sampler):
    torch.manual_seed(0)
    leaves = torch.arange(1, 100_001)
    graph, feat = dgl.graph((0 * leaves, leaves)), torch.randn(100_001, 2)
    model = DepthGNN(2, 2, 1, hidden=2, kernel=None, beta_process=False, n_samples=1)
    options = {"sampler": sampler, "batch_size": sampler and 50_000}
    model.fit(
        graph, feat, (feat[:, 0] > 0).long(), leaves[:9] - 1, epochs=1, progress=False, **options
    )
    network = model.network
    weights = {name: value.double().numpy() for name, value in network.state_dict().items()}
    hidden = np.maximum(
        reference.scaled(feat.double()) @ weights["encoder.weight"] + weights["encoder.bias"], 0
    )
    scores = hidden @ weights["head.weight"].T
    hub = scores[0] / 100_001 + scores[1:].sum(axis=0) / (2 * 100_001) ** 0.5 + weights["head.bias"]
    prepared = model._prepared(graph, feat, None)
    logits = model._sample_outputs(prepared, torch.tensor([0]), Batching(sampler), 0).detach()
    np.testing.assert_allclose(logits[0, 0], hub, rtol=2e-3, atol=1e-2)


def _work(folder, rank):
    model = scrambled()
    (loss,) = step_losses(model, sampler=FULL, distributed=True)
    loss = descend(torch.optim.SGD(model.parameters(), 0), loss, True)
    grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in model.parameters()]
    first = torch.cat([grads[0].new_tensor([loss]), *(grad.flatten() for grad in grads)])

    model = scrambled(seed=rank)
    options = {
        "sampler": NeighborSampler([2] * 3),
        "batch_size": 1,
        "distributed": True,
        "progress": False,
    }
    # Three nodes leave one process an empty last batch.
    history = model.fit(
        *PROBLEM[:3],
        [0, 2, 4],
        [1, 3],
        epochs=2,
        consistency=0,
        checkpoint=f"{folder}/fit{rank}",
        **options,
    )
    with pytest.raises(ValueError, match="disagree"):
        model.fit(*PROBLEM[:3], [0, 2 + rank], **options)
    return first, history, model.state_dict()


def test_two_processes_take_the_step_of_one_and_end_alike(tmp_path):
    results, model = on_two_processes(partial(_work, tmp_path), tmp_path), scrambled()
    torch.testing.assert_close(*results, rtol=0, atol=0)
    torch.testing.assert_close(results[0][0], with_gradient(*step_losses(model), model))
