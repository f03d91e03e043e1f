"""The workers that fit members, under whichever backend the user has given joblib."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from joblib import Parallel
from joblib.parallel import MultiprocessingBackend, get_active_backend


@contextmanager
def workers(n_jobs: int | None) -> Iterator[Parallel]:
    backend, _ = get_active_backend()
    if isinstance(backend, MultiprocessingBackend):
        # It forks, and a forked process hangs in OpenMP. loky starts its processes afresh.
        parallel = Parallel(n_jobs, backend="loky", return_as="generator")
    else:
        parallel = Parallel(
            n_jobs, return_as="generator" if backend.supports_return_generator else "list"
        )
    # Threads restore each other's warning filters in any order, which could leave one behind.
    with warnings.catch_warnings(), parallel:
        yield parallel
