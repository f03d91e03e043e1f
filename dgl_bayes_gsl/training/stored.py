"""A model whose state, in a ``state_dict`` or a file, brings its defaults and constants along."""

import copy
from abc import ABC, abstractmethod
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, ClassVar, Generic, Self, TypeVar

from torch import Tensor, nn

from dgl_bayes_gsl.data import Listed, Positions, adapter_for, is_graph
from dgl_bayes_gsl.data.known_rows import KnownRows
from dgl_bayes_gsl.io import archive, damage, migrations, names, recipe
from dgl_bayes_gsl.likelihoods import LIKELIHOODS
from dgl_bayes_gsl.randomness import seeded
from dgl_bayes_gsl.training.options import Options, is_code

OwnOptions = TypeVar("OwnOptions", bound=Options)

# Stands for code of the user's, which a file never holds.
_OWN = "own"


class Stored(nn.Module, ABC, Generic[OwnOptions]):
    """Its layers follow from its options, so it can take the shape of a state that it loads."""

    #: What files and messages call it.
    _name: ClassVar[str]

    def __init__(self, options: OwnOptions) -> None:
        super().__init__()
        self.options = options
        self._build()
        self.known_rows = KnownRows().to(self._like.device)
        if options.in_feats == 0:
            self.positions = Positions(options.position_width).to(self._like)
        self._use_likelihood(options.likelihood)

    def save(self, path: archive.FilePath) -> None:
        """Write the options and all that was learned to one file, atomically."""
        archive.write(path, self._name, *self._contents())

    def _contents(self) -> tuple[dict[str, Any], dict[str, Any]]:
        options = self.options.values
        chosen = {name: _for_file(options[name]) for name in sorted(self.options.chosen)}
        return chosen, self._named(self.state_dict())

    @classmethod
    def _load(cls, path: archive.FilePath, **own_parts: Any) -> Self:
        return cls._from_contents(archive.read(path, cls._name), path, **own_parts)

    @classmethod
    def _from_contents(
        cls, contents: archive.Contents, path: archive.FilePath, **own_parts: Any
    ) -> Self:
        with damage.refusing(path):
            options, named = migrations.model(cls._name, contents)
            state = names.to_paths(named)
            saved = recipe.from_tensor(state["recipe"])
            unchosen = saved.keys() - options.keys() - {"likelihood"}
        for name, part in own_parts.items():
            if isinstance(options.get(name), dict):
                with damage.refusing(path):
                    options[name] = Listed(**options[name])
            if (options.get(name) == _OWN) != (part is not None):
                raise ValueError(
                    f"The saved model has your own {name}. Pass it as {name} to load."
                    if part is None
                    else f"The saved model needs no {name} of yours. Pass no {name}."
                )
        own_parts = {name: part for name, part in own_parts.items() if part is not None}
        runs_own_code = bool(own_parts) or cls.__name__ != cls._name
        # Where the user gives a part, an error may be that part's.
        with nullcontext() if own_parts else damage.refusing(path):
            # The initial weights are overwritten, so they must not cost the user random numbers.
            with seeded(0, lends=runs_own_code), damage.SizedFor(state):
                model = cls(**options | own_parts)
            # A subclass's own defaults are no choice of the user's who saved the file.
            model.options = replace(model.options, chosen=model.options.chosen - unchosen)
            try:
                # A network of the user's must be left as it was if the weights do not fit.
                (trial := copy.deepcopy(model)).load_state_dict(state)
            except RuntimeError as error:
                advice = "Pass parts that are built like the saved ones"
                raise damage.Refusal(
                    f"The weights in {path} do not fit this {cls._name}. "
                    f"{advice if own_parts else 'The file may be damaged'}. {error}"
                ) from error
        with damage.refusing(path):
            damage.check_counts(trial.options)
        model._follow(saved)
        for name, own in model.state_dict(keep_vars=True).items():
            if isinstance(own, Tensor) and name in state:
                own.data = own.data.to(state[name].dtype)
        model.load_state_dict(state)
        return model.eval()

    @abstractmethod
    def _build(self) -> None:
        """Make the layers that ``options`` describe."""

    @property
    def _like(self) -> Tensor:
        """A tensor with the device and the dtype to compute in."""
        return next(self.parameters())

    def _named(self, state: dict[str, Any]) -> dict[str, Any]:
        own = [value for value in self.options.values.values() if isinstance(value, nn.Module)]
        paths = tuple(f"{path}." for path, module in self.named_modules() if module in own)
        return names.to_names(state, paths)

    def _use_likelihood(self, name: str) -> None:
        if name != self.options.likelihood or not hasattr(self, "likelihood"):
            self.options = replace(self.options, likelihood=name)
            self.likelihood = LIKELIHOODS[name](self.options.n_classes).to(self._like)

    def _follow(self, defaults: dict[str, Any]) -> None:
        """Take up another model's defaults and constants, except where this one's user chose."""
        present, defaults = self.options.unchosen, self.options.earlier | defaults
        changes = {
            name: value for name, value in defaults.items() if present.get(name, value) != value
        }
        likelihood = changes.pop("likelihood", self.options.likelihood)
        if changes:
            self.options, like = replace(self.options, **changes), self._like
            with self.options.seeded():
                self._build()
            self.to(like).train(self.training)
        self._use_likelihood(likelihood)

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        defaults = self.options.unchosen | {"likelihood": self.options.likelihood}
        state[f"{prefix}recipe"] = recipe.to_tensor(defaults).to(self._like.device)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        own = {k.removeprefix(prefix): state.pop(k) for k in list(state) if k.startswith(prefix)}
        own = migrations.state_dict(self._name, own, self.options.values)
        if "recipe" in own:
            with damage.SizedFor(own, list(self.parameters())):
                self._follow(recipe.from_tensor(own.pop("recipe")))
        state.update({prefix + key: value for key, value in own.items()})
        super()._load_from_state_dict(state, prefix, *args)


def _for_file(option: Any) -> Any:
    if is_graph(option):
        listed = option if isinstance(option, Listed) else adapter_for(option).read(option, None)
        return dict(zip(("src", "dst", "n_nodes"), listed, strict=False))
    return _OWN if is_code(option) else option
