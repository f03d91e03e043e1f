"""What laplace-torch is doing with a model. It tells neither model nor backend, but the stack does.

All of this serves refusals and warnings: no result depends on it.
"""

import sys
import traceback
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

import torch

#: The modules whose backends compute layer by layer, whatever the structure.
LAYERWISE = "laplace.curvature.backpack", "laplace.curvature.asd"
# The functions that start by putting the model in eval mode, and what each calls its loader.
_LOADERS = {"fit": "train_loader", "validate": "val_loader"}


def _frames(*modules: str) -> Iterator[FrameType]:
    """The running functions of modules whose names start so, innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return (f for f in frames if (f.f_globals.get("__name__") or "").startswith(modules))


def is_run_layer_by_layer() -> bool:
    """Whether a stock Kronecker backend, BackPACK's, ASDL's or last-layer Laplace is calling."""
    return any(_frames("laplace.utils.feature_extractor", *LAYERWISE)) or any(
        frame.f_code.co_name == "kron" for frame in _frames("laplace.curvature.")
    )


def calling_laplace() -> Any | None:
    """The ``Laplace`` that is calling, if one is."""
    from laplace import BaseLaplace  # It takes seconds to import, and ``LAG`` may not need it.

    owners = (frame.f_locals.get("self") for frame in _frames("laplace."))
    return next((owner for owner in owners if isinstance(owner, BaseLaplace)), None)


def check_coming_loader() -> None:
    """Refuse a loader whose batches the calling function is about to unpack in vain."""
    outer = (f for f in _frames("") if f.f_globals is not globals())
    caller = next((f for f in outer if f.f_code.co_name not in ("train", "eval")), None)
    if caller is None or caller.f_code.co_name not in _LOADERS or caller not in _frames("laplace."):
        return
    from dgl_bayes_gsl.curvature.loader import LabelledLoader  # It imports laplace-torch.

    name = _LOADERS[caller.f_code.co_name]
    loader = caller.f_locals.get(name)
    if loader is None or isinstance(loader, LabelledLoader | Iterator):
        return
    with torch.random.fork_rng(devices=[]):
        batch = next(iter(loader), None)
    if batch is None or isinstance(batch, Mapping):
        return
    parts = batch if isinstance(batch, tuple | list) else [batch]
    if len(parts) != 2 or not all(hasattr(part, "to") for part in parts):
        raise ValueError(
            f"{name} must yield (ids, targets), not "
            f"({', '.join(type(part).__name__ for part in parts)}). Stack the two ends of links "
            'into (B, 2) ids. For weights, yield dicts of "input_ids", "labels" and '
            '"sample_weight". Wrap DGL\'s DataLoader in LabelledLoader.'
        )
