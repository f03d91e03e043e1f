"""The workers that fit members: threads, unless the user has given joblib another backend."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from joblib import Parallel
from joblib.parallel import MultiprocessingBackend, get_active_backend
from threadpoolctl import ThreadpoolController


@contextmanager
def workers(n_jobs: int | None, shares_memory: bool = False) -> Iterator[Parallel]:
    """By default there are as many as torch has threads, which ``OMP_NUM_THREADS`` may limit."""
    hints: Any = {"prefer": "threads", "require": "sharedmem" if shares_memory else None}
    # Under a hint, joblib reports one job whatever the user has configured.
    (backend, _), (_, configured) = get_active_backend(**hints), get_active_backend()
    with thread_limits() as n_threads:
        n_jobs = n_jobs or configured or n_threads
        if isinstance(backend, MultiprocessingBackend):
            # It forks, and a forked process hangs in OpenMP. loky starts its processes afresh.
            parallel = Parallel(n_jobs, backend="loky", return_as="generator")
        else:
            results = "generator" if backend.supports_return_generator else "list"
            parallel = Parallel(n_jobs, return_as=results, batch_size=1, **hints)
        with parallel:
            yield parallel


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums then have the same order however many jobs run, and no idle threads spin beside them."""
    if getattr(_OWN, "is_limited", False):
        yield
        return
    with thread_limits() as n_threads, _LIMITS.pools.limit(limits=1, user_api="openmp"):
        torch.set_num_threads(1)
        _OWN.is_limited = True
        try:
            yield
        finally:
            _OWN.is_limited = False
            torch.set_num_threads(n_threads)


class _Limits:
    """A process has one limit for BLAS and one list of warning filters.

    So the last thread to leave restores both, and filters may be added freely until then.
    """

    pools: ThreadpoolController

    def __init__(self) -> None:
        self._lock, self._undo, self._holders, self._n_threads = threading.Lock(), ExitStack(), 0, 1

    @contextmanager
    def held(self) -> Iterator[int]:
        """It gives the number of threads that torch had before any limit."""
        with self._lock:
            if not self._holders:
                self._n_threads, self.pools = torch.get_num_threads(), ThreadpoolController()
                self._undo.enter_context(self.pools.select(user_api="blas").limit(limits=1))
                self._undo.enter_context(warnings.catch_warnings())
            self._holders += 1
        try:
            yield self._n_threads
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._undo.close()


_LIMITS, _OWN = _Limits(), threading.local()
thread_limits = _LIMITS.held
