"""Curvature backends for laplace-torch."""

from typing import Any

import torch
from laplace.curvature import CurvatureInterface, GGNInterface
from torch import Tensor

from dgl_bayes_gsl.curvature.budget import DEFAULT_MEMORY_BUDGET
from dgl_bayes_gsl.curvature.engine import Engine
from dgl_bayes_gsl.curvature.roots import hessian_root


class GraphGGN(GGNInterface):
    differentiable = False

    def __init__(self, *args: Any, memory_budget: int = DEFAULT_MEMORY_BUDGET, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.memory_budget = memory_budget

    def diag(self, x: Any, y: Tensor, **kwargs: Any) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            outputs = self.model(x)
        with torch.set_grad_enabled(self.differentiable):
            engine = Engine(outputs, self.params, self.memory_budget)
            parts = engine.diagonal(hessian_root(self.likelihood, outputs, y))
            return self.factor * self._loss(outputs, y), torch.cat([p.flatten() for p in parts])
