"""``DepthGNN`` once took ``multilabel``, which ``likelihood`` has replaced."""

from typing import Any

from dgl_bayes_gsl.io import recipe


def model(options: dict[str, Any], state: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The flag fixed the kind of target, which the state's recipe names."""
    if options.pop("multilabel", None) is not None:
        options.setdefault("likelihood", recipe.from_tensor(state["recipe"])["likelihood"])
    return options, state


def checkpoint(
    call: dict[str, Any], state: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The call's ``likelihood`` already followed the flag."""
    return call | {"chosen": [name for name in call["chosen"] if name != "multilabel"]}, state
