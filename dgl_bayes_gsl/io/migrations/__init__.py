"""From what any release wrote to what this one reads. Each older format has a module here."""

from typing import Any

from dgl_bayes_gsl.data.known_rows import digest_of
from dgl_bayes_gsl.io.archive import Contents
from dgl_bayes_gsl.io.migrations import format_1, format_2, multilabel


def model(learner: str, contents: Contents) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options and the state of a saved model."""
    if contents.format == 1:
        return multilabel.model(*format_1.model(learner, contents.options, contents.state))
    return multilabel.model(contents.options, contents.state)


def checkpoint(
    learner: str, contents: Contents, call: Any, digests: dict[str, str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The call and the state of a checkpoint, which is opened under ``call`` with these digests."""
    if contents.format == 1:
        return format_1.checkpoint(learner, contents.options, contents.state, call, digests)
    options, state = multilabel.checkpoint(contents.options, contents.state)
    # A resumed fit writes these states again.
    for tensors in (state["module"], state["kept"][1], state["earlier"][1]):
        if "fitted rows" in tensors:
            tensors["digest of the fitted rows"] = digest_of(tensors.pop("fitted rows"))
    return options, state


def state_dict(learner: str, state: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """A ``state_dict``, for a model that has these plain ``arguments``."""
    return state if "recipe" in state else format_1.state_dict(learner, state, arguments)


def estimator(state: dict[str, Any], format: int) -> dict[str, Any]:
    """An estimator's packed state."""
    return format_2.estimator(state) if format == 2 else state
