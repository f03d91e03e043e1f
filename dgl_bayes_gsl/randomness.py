"""Where random numbers come from: a generator that is private to the calling thread, or torch's.

Every draw of the package names ``generator()``. A user's code knows only torch's global generator,
so while such code runs, that one is lent the private stream, and then gets its own state back.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial

import torch
from torch import Tensor

# None stands for torch's generator, from which code that is not the package's may be drawing too.
_current: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)
_lending = threading.RLock()


def generator(like: Tensor | None = None) -> torch.Generator | None:
    """The one to draw from, or None for torch's own, as for a tensor that is not on the CPU."""
    return _current.get() if like is None or like.is_cpu else None


def stream() -> torch.Generator:
    """The generator behind the draws on the CPU, whichever it is."""
    return generator() or torch.default_generator


def fresh_seed(source: torch.Generator | None = None) -> int:
    """A seed from ``source``, or from the present stream."""
    return int(torch.randint(2**62, (), generator=source or generator()))


@contextmanager
def drawing_from(source: torch.Generator | None) -> Iterator[None]:
    """Make ``source`` this thread's stream."""
    token = _current.set(source)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def seeded(seed: int, lends: bool = False) -> Iterator[None]:
    """Draw from ``seed`` on the CPU. ``lends`` says that a user's code may draw too."""
    with drawing_from(torch.Generator().manual_seed(int(seed))), lent(lends):
        yield


@contextmanager
def lent(is_needed: bool = True) -> Iterator[None]:
    """Let torch's generator go on with any private stream, for one thread at a time."""
    private = stream()
    if not is_needed:
        yield
    elif private is torch.default_generator:
        with drawing_from(None):
            yield
    else:
        with _lending, _forked(private.get_state()):
            yield
            private.set_state(torch.get_rng_state())


def bookmark() -> Callable[[], AbstractContextManager[None]]:
    """A maker of contexts that draw again what is drawn from here on, and move no stream."""
    state = stream().get_state()
    if generator() is None:
        # This takes no lock, since a GPU's backward pass runs beside the thread that holds it.
        return partial(_forked, state)
    return lambda: drawing_from(torch.Generator().set_state(state))


@contextmanager
def _forked(state: Tensor) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]), drawing_from(None):
        torch.set_rng_state(state)
        yield
