"""Which nodes of a later graph were there during the fit, told by their features."""

import copy
import hashlib
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from dgl_bayes_gsl.ops.csr import Csr

_ENTRIES_AT_ONCE = 2**18
# Odd multipliers, modulo 2^64, of an entry's place and of its bits.
_OF_PLACE, _OF_BITS = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D


class KnownRows(nn.Module):
    """The ``digest_of`` the fitted nodes' ``fingerprints``. One row's hash would give it away."""

    digest: Tensor
    # Those of an older state, which also tell nodes in any order. They are never written again.
    _prints: Tensor | None = None

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("digest", digest_of(torch.zeros(0, dtype=torch.long)))

    @property
    def is_empty(self) -> bool:
        return not self.digest.any()

    def remember(self, prints: Tensor) -> None:
        self.digest, self._prints = digest_of(prints).to(self.digest), None

    def added(self, prints: Tensor) -> Tensor:
        """The ids of the unknown rows, if the known ones are recognised, and else none."""
        if self.is_empty or (known := self._recognised(prints)) is None:
            return prints[:0]
        return (~torch.isin(prints, known)).nonzero()[:, 0]

    def _recognised(self, prints: Tensor) -> Tensor | None:
        """The fitted nodes' prints, if they all come before any others or all after them."""
        if self._prints is not None:
            known = self._prints.to(prints.device)
            return known if 2 * torch.isin(known, prints).sum() > len(known) else None
        count = int.from_bytes(bytes(self.digest[:8].tolist()), "little")
        for rows in (prints.cpu(), prints.cpu().flip(0)):
            first = np.sort(np.unique(rows.numpy(), return_index=True)[1])
            if len(first) <= count:  # Too few for any to be added.
                break
            if digest_of(known := rows[first[:count]]).equal(self.digest.cpu()):
                return known.to(prints.device)
        return None

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        key = prefix + "digest"
        if (prints := state.pop(prefix + "prints", None)) is not None:
            state[key], self._prints = digest_of(prints), prints.long().clone()
        elif key in state:
            state[key] = state[key].float().round().to(self.digest)  # It may be a mean of copies.
            self._prints = self._prints if state[key].equal(self.digest) else None
        super()._load_from_state_dict(state, prefix, *args)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_prints": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = type(self)()
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin


def digest_of(prints: Tensor) -> Tensor:
    """The bytes of the number of distinct ``prints`` and of their SHA-256, or zeros for none."""
    distinct = np.unique(prints.long().numpy(force=True)).astype("<i8")
    content = len(distinct).to_bytes(8, "little") + hashlib.sha256(distinct.data).digest()
    # Wider than a byte, since users add up ``state_dict``s to average them.
    return torch.tensor(list(content), dtype=torch.int32) * bool(len(distinct))


def fingerprints(feat: Tensor) -> Tensor:
    """A hash of each row in float32, the same for dense and CSR ``feat`` and on every device."""
    if feat.is_sparse_csr:
        entries = Csr.nonzeros(feat)
        hashes = _hashes(entries.value, entries.col)
        return hashes.new_zeros(len(feat)).index_add_(0, entries.row, hashes)
    columns = torch.arange(feat.shape[1], device=feat.device)
    size = max(1, _ENTRIES_AT_ONCE // feat.shape[1])
    return torch.cat([_hashes(rows, columns).sum(dim=1) for rows in feat.split(size)])


def _hashes(values: Tensor, columns: Tensor) -> Tensor:
    """0 for a value of 0."""
    mixed = (values.float() + 0.0).view(torch.int32) * ((2 * columns + 1) * _OF_PLACE)
    return (mixed ^ (mixed >> 29)) * _OF_BITS
