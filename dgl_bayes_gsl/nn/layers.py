"""torch's layers and initial weights, with the same numbers drawn from the package's stream."""

import math

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.randomness import generator


def initial_weight(*shape: int) -> nn.Parameter:
    weight = torch.empty(shape)
    return nn.Parameter(nn.init.xavier_uniform_(weight, generator=generator(weight)))


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        source, bound = generator(self.weight), 1 / math.sqrt(self.in_features)
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5), generator=source)
        nn.init.uniform_(self.bias, -bound, bound, generator=source)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        source, kept = generator(input), 1 - self.p
        if source is None or not (self.training and 0 < kept < 1):
            return super().forward(input)
        return input * torch.empty_like(input).bernoulli_(kept, generator=source).div_(kept)
