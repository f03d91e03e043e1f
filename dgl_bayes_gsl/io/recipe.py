"""The options that a user did not choose, as a tensor, so that a ``state_dict`` can hold them."""

import json
from typing import Any

import torch
from torch import Tensor


def to_tensor(recipe: dict[str, Any]) -> Tensor:
    # Wider than a byte, since users add up ``state_dict``s to average them.
    return torch.tensor(list(json.dumps(recipe).encode()), dtype=torch.int32)


def from_tensor(text: Tensor) -> dict[str, Any]:
    return json.loads(bytes(text.round().byte().tolist()))
