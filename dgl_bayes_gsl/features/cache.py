"""Results that are computed once, however many threads ask for them."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


class Cache:
    def __init__(self, results: dict[Any, Any] | None = None) -> None:
        self._results = dict(results or {})
        self._locks: dict[Any, threading.RLock] = {}

    def get(self, key: Any, compute: Callable[[], Result]) -> Result:
        with self._locks.setdefault(key, threading.RLock()):
            if key not in self._results:
                self._results[key] = compute()
            return self._results[key]

    def __reduce__(self) -> tuple[type, tuple[dict[Any, Any]]]:
        """Without the locks, which cannot be sent to another process."""
        return Cache, (dict(self._results),)
