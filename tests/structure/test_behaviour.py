"""What the consistency term, calibration and the degree cap do for a LAG at its defaults."""

from functools import partial

import pytest
import torch

from dgl_bayes_gsl import LAG
from tests.structure.data import C, D, few_labels, held_out, inputs, planted

DEFAULT = partial(LAG, 40, C)


def test_consistency_lets_unlabelled_nodes_help():
    data = few_labels(0.1, noise=0.7)
    assert held_out(DEFAULT, data).accuracy > held_out(DEFAULT, data, consistency=0).accuracy + 0.08


def test_consistency_helps_in_batches():
    run = partial(held_out, partial(DEFAULT, hops=2), few_labels(0.1, noise=0.7), sampler=[-1, -1])
    assert run().accuracy > run(consistency=0).accuracy + 0.025


@pytest.mark.parametrize(("val_mask", "bound"), [(None, 0.13), (torch.arange(100, 200), 0.06)])
def test_calibration_tempers_an_overconfident_network(val_mask, bound):
    run = partial(held_out, DEFAULT, few_labels(0.4, noise=1.0), val_mask=val_mask)
    plain, calibrated = run(calibrate=False), run()
    assert plain.overconfidence > 0.17
    assert abs(calibrated.overconfidence) < bound
    assert calibrated.loss < plain.loss - 0.08
    assert calibrated.accuracy == plain.accuracy


class Trusting(torch.nn.Module):
    def forward(self, pairs):
        return torch.full((len(pairs.src),), 30.0)


@pytest.mark.parametrize(("n_nodes", "is_capped"), [(15, False), (150, True)])
def test_added_edges_weigh_at_most_twenty_a_node(n_nodes, is_capped):
    data, model = planted(n_nodes), LAG(D, C, candidates="all", scorer=Trusting())
    model.fit(**data, epochs=1, progress=False)
    edges = model.learned_graph(*inputs(data)).remove_self_loop().edata
    added = edges["weight"][~edges["observed"]]
    assert added.sum().item() == pytest.approx(20 * n_nodes if is_capped else len(added), rel=1e-4)
    assert (edges["weight"][edges["observed"]] == 1).all()


def test_many_candidates_do_not_swamp_a_good_graph():
    data, model = planted(300, false_share=0), LAG(D, C, candidates="all")
    model.fit(**data, epochs=1, progress=False)
    edges = model.learned_graph(*inputs(data)).remove_self_loop().edata
    assert edges["weight"][edges["observed"]].sum() > 0.5 * edges["weight"].sum()
