"""A module whose buffers have the sizes of the graph that it was fitted on."""

from typing import Any

from torch import nn


class Resizing(nn.Module):
    """Its own buffers take the shapes of those that it loads."""

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        for name, buffer in self.named_buffers(recurse=False):
            if prefix + name in state:
                setattr(self, name, buffer.new_empty(state[prefix + name].shape))
        super()._load_from_state_dict(state, prefix, *args)
