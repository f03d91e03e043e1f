"""Compute alike, whatever modes the caller has put torch in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import sklearn
import torch


@contextmanager
def default_modes() -> Iterator[None]:
    """Use float32 on the CPU, without gradients or autocast, and restore the caller's modes."""
    with ExitStack() as stack:
        if not torch.empty(0).is_cpu:  # A device's context slows every operation.
            stack.enter_context(torch.device("cpu"))
        if (dtype := torch.get_default_dtype()) != torch.float32:
            stack.callback(torch.set_default_dtype, dtype)
            torch.set_default_dtype(torch.float32)
        stack.enter_context(sklearn.config_context(transform_output="default"))
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            yield
