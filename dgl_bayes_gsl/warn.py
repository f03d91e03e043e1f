"""Warnings that point at the user's own line."""

import inspect
import traceback
import warnings


def warn(message: str) -> None:
    """Python shows a warning once a line, so a line of the package would hide every repeat."""
    frames = traceback.walk_stack(inspect.currentframe())
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames]
    outermost = max(depth for depth, package in enumerate(packages) if package == packages[0])
    warnings.warn(message, stacklevel=outermost + 2)
