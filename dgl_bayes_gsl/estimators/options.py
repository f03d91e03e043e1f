"""An estimator's options, which scikit-learn's convention leaves unchecked until the fit."""

import numbers
from typing import Any

import numpy as np
import pandas as pd

from dgl_bayes_gsl.checks import check_choice, check_count
from dgl_bayes_gsl.estimators.members import MEMBERS


def checked_members(members: Any) -> list[str] | None:
    if members is None:
        return None
    names = [members] if isinstance(members, str) else _plain(members)
    if not (isinstance(names, list) and names):
        raise ValueError(f"members must be None or some of {list(MEMBERS)}, not {members!r}.")
    for name in names:
        check_choice("Each of members", name, MEMBERS)
    return list(dict.fromkeys(names))


def check_n_jobs(n_jobs: Any) -> None:
    if not isinstance(n_jobs, numbers.Integral | None) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a whole number but 0, not {n_jobs!r}.")


def seed_of(random_state: Any) -> int:
    """None gives a new one each time, and draws from no global generator."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    elif not isinstance(random_state, np.random.Generator | None):
        check_count("random_state", random_state, low=0)
        random_state = int(random_state)
    return int(np.random.default_rng(random_state).integers(2**31))


def for_file(options: dict[str, Any]) -> dict[str, Any]:
    """As plain data. A generator has been drawn from, so it could not repeat the fit anyway."""
    return {name: _plain(option) for name, option in options.items()}


def _plain(option: Any) -> Any:
    if isinstance(option, np.random.RandomState | np.random.Generator):
        return None
    if isinstance(option, pd.Series):
        return option.to_dict()
    if isinstance(option, set | frozenset):
        return sorted(option)
    if isinstance(option, tuple):
        return list(option)
    return option.tolist() if hasattr(option, "tolist") else option
