"""Where another library's private attribute has gone, we raise and never guess."""

import pytest
from backpack import backpack
from dgl.nn import EdgeWeightNorm
from torch import nn

from dgl_bayes_gsl import NodeModel, node_predictive
from dgl_bayes_gsl.curvature import BatchGrad, extend
from tests.models import fitted, problem


def test_laplace_torch(monkeypatch):
    p, name = problem("one-layer"), "_glm_predictive_distribution"
    la = fitted(p)
    for kind in type(la).__mro__:
        if name in vars(kind):
            monkeypatch.delattr(kind, name)
    with pytest.raises(RuntimeError, match="laplace-torch has changed"):
        node_predictive(la, p.ids)


def test_backpack(monkeypatch):
    p = problem("one-layer")
    loss = extend(nn.CrossEntropyLoss())(extend(p.nodes)(p.ids), p.targets)
    monkeypatch.setattr("backpack.extend", lambda module: module)
    with pytest.raises(RuntimeError, match="BackPACK has changed"), backpack(BatchGrad()):
        loss.backward()


def test_dgl():
    p = problem("one-layer")
    p.gnn.scale = EdgeWeightNorm("both")
    del p.gnn.scale._norm
    with pytest.raises(AttributeError, match="_norm"):
        NodeModel(p.gnn, p.graph, p.feat, sampler=[-1])
