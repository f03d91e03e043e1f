"""An estimator's options, which scikit-learn's convention leaves unchecked until the fit."""

import inspect
import numbers
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection
from sklearn.base import is_classifier, is_regressor

from dgl_bayes_gsl.checks import check_choice, check_count
from dgl_bayes_gsl.ensemble.members import MEMBERS, Member
from dgl_bayes_gsl.ensemble.members.external import ExternalModel


def checked_members(members: Any, are_values: bool) -> dict[str, Member] | None:
    """By their names. An estimator's is that of its class, and a number if that is taken."""
    if members is None:
        return None
    listed = [members] if isinstance(members, str) or hasattr(members, "fit") else _plain(members)
    if not (isinstance(listed, list) and listed):
        raise ValueError(f"members must be None or some of {list(MEMBERS)}, not {members!r}.")
    found: dict[str, Member] = {}
    for member in listed:
        if not hasattr(member, "fit"):
            check_choice("Each of members", member, MEMBERS)
            found[member] = MEMBERS[member]
            continue
        kind, is_of_kind = (
            ("regressor", is_regressor) if are_values else ("classifier", is_classifier)
        )
        if isinstance(member, type) or not (hasattr(member, "get_params") and is_of_kind(member)):
            raise ValueError(
                f"members holds {member!r}, which is no instance of a scikit-learn {kind}."
            )
        name = type(member).__name__
        count = sum(other.partition(" ")[0] == name for other in found)
        found[f"{name} {count + 1}" if count else name] = Member(
            ExternalModel, options={"estimator": member}
        )
    return found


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
    plain = {name: _plain(option) for name, option in options.items()}
    members = plain["members"] if isinstance(plain["members"], list) else [plain["members"]]
    if others := [type(member).__name__ for member in members if hasattr(member, "fit")]:
        raise TypeError(
            f"The member {others[0]} is a scikit-learn estimator, which save cannot write without "
            "pickle. Use pickle or joblib.dump for this model."
        )
    return plain | {"cv": _splitter_for_file(options["cv"])}


def from_file(options: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(options.get("cv"), tuple):
        return options
    name, arguments = options["cv"]
    return options | {"cv": _splitters()[name](**arguments)}


def _splitter_for_file(cv: Any) -> Any:
    """One of scikit-learn's own as its name and its arguments, and any other as None."""
    if isinstance(cv, numbers.Integral):
        return int(cv)
    if (kind := type(cv)) is not _splitters().get(kind.__name__):
        return None
    held = vars(cv) | getattr(cv, "cvargs", {})
    return kind.__name__, {name: _plain(held[name]) for name in inspect.signature(kind).parameters}


def _splitters() -> dict[str, Any]:
    named = vars(model_selection).items()
    return {
        name: kind
        for name, kind in named
        if isinstance(kind, type) and hasattr(kind, "get_n_splits")
    }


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
