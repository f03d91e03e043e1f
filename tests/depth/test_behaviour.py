"""What the consistency term and calibration do for a DepthGNN at its defaults."""

from functools import partial

import torch

from dgl_bayes_gsl import DepthGNN
from tests.structure.data import C, few_labels, held_out


def run(**settings):
    return held_out(partial(DepthGNN, 40, C, 4, n_samples=8), few_labels(0.1, 0.7), **settings)


def test_consistency_lets_unlabelled_nodes_help():
    plain = partial(run, epochs=150, calibrate=False)
    assert plain().loss < plain(consistency=0).loss - 0.06


def test_a_class_of_few_labels_is_not_lost():
    """Sparse words, and a fifth as many labels of one class as of the others."""
    torch.manual_seed(0)
    labels, (src, dst) = torch.arange(600) % 3, torch.randint(600, (2, 1200))
    graph = torch.stack([src, dst.where(torch.rand(1200) < 0.3, dst - labels[dst] + labels[src])])
    feat = (torch.rand(600, 300) < 0.02 + 0.1 * (labels[:, None] == torch.arange(300) % 3)).float()
    train = torch.arange(600) < torch.where(labels == 0, 12, 60)
    model = DepthGNN(300, 3, 4, n_samples=8)
    model.fit(graph, feat, labels, train, epochs=120, calibrate=False, progress=False)
    assert (model.predict(graph, feat).argmax(dim=1) == 0)[labels == 0].float().mean() > 0.7


def test_calibration_brings_confidence_to_accuracy():
    val_mask = torch.arange(100, 200)
    plain, calibrated = run(val_mask=val_mask, calibrate=False), run(val_mask=val_mask)
    assert plain.overconfidence < -0.25
    assert abs(calibrated.overconfidence) < 0.1
    assert calibrated.loss < plain.loss - 0.2
