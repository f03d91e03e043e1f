"""Blocks of gradients carried along paths, gated, and added up where the paths end.

An array narrower than the path's ``width`` has one column for each run of columns, as attention has
one number a head. So nothing as wide as a message is held for each path.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from dgl_bayes_gsl.ops.compiled import Array, is_compiled_constant, kernel, launch, zeros
from dgl_bayes_gsl.ops.csr import Csr


class Paths(NamedTuple):
    """Path p carries ``blocks[origin[p]] * gate[link[p]]``, which is ``width`` columns wide."""

    blocks: Tensor
    gate: Tensor
    origin: Tensor
    link: Tensor
    width: int

    @property
    def is_compiled(self) -> bool:
        return is_compiled_constant(self.blocks, self.gate)

    def only_weighs(self, width: int) -> bool:
        """Whether each path adds a multiple of its block to a sum of this ``width``."""
        return self.gate.shape[1] == 1 and self.blocks.shape[2] == self.width == width


def widen(values: Tensor, width: int) -> Tensor:
    """Repeat each entry of the last dimension, until that has ``width``."""
    run = width // max(values.shape[-1], 1)
    return values[..., None].expand(*values.shape, run).flatten(-2)


def narrow(values: Tensor, width: int) -> Tensor:
    """Sum runs of the last dimension, until that has ``width``."""
    return values if values.shape[-1] == width else values.unflatten(-1, (width, -1)).sum(dim=-1)


def path_sums(bundles: Sequence[Paths], slots: Sequence[Tensor], n: int, width: int) -> Tensor:
    """``(n, K, width)``: each bundle's path p adds to its ``slots[p]``, narrowed if need be."""
    pairs = zip(bundles, slots, strict=True)
    if not all(paths.is_compiled for paths in bundles):
        first, *others = (_plain(paths, slot, n, width) for paths, slot in pairs)
        return sum(others, first)
    total = zeros(bundles[0].blocks, n, bundles[0].blocks.shape[1], width)
    for paths, slot in pairs:
        blocks, route = paths.blocks, (paths.origin, paths.link, slot)
        if paths.only_weighs(width):
            launch(_add_weighted, blocks.flatten(1), paths.gate[:, 0], route, total.flatten(1))
        elif width < paths.width:
            wide = widen(blocks, paths.width), widen(paths.gate, paths.width)
            launch(_add_narrowed, *wide, route, total)
        else:
            loop = _add_gated if blocks.shape[2] == width else _add_widened
            launch(loop, blocks, widen(paths.gate, width), route, total)
    return total


def _plain(paths: Paths, slot: Tensor, n: int, width: int) -> Tensor:
    blocks, gate = paths.blocks, paths.gate.index_select(0, paths.link)
    if paths.only_weighs(width):
        return Csr.from_entries(slot, paths.origin, gate[:, 0], (n, len(blocks))) @ blocks
    carried = widen(blocks.index_select(0, paths.origin), paths.width)
    carried = narrow(carried * widen(gate, paths.width)[:, None], width)
    return carried.new_zeros(n, *carried.shape[1:]).index_add(0, slot, carried)


Route = tuple[Array, Array, Array]


@kernel
def _add_weighted(
    first: int, step: int, blocks: Array, weight: Array, route: Route, total: Array
) -> None:
    origin, link, slot = route
    for p in range(len(slot)):
        if slot[p] % step == first:
            block, strength, out = blocks[origin[p]], weight[link[p]], total[slot[p]]
            for h in range(len(out)):
                out[h] += strength * block[h]


@kernel
def _add_gated(
    first: int, step: int, blocks: Array, gate: Array, route: Route, total: Array
) -> None:
    origin, link, slot = route
    for p in range(len(slot)):
        if slot[p] % step == first:
            block, slopes, out = blocks[origin[p]], gate[link[p]], total[slot[p]]
            for k in range(out.shape[0]):
                for h in range(out.shape[1]):
                    out[k, h] += block[k, h] * slopes[h]


@kernel
def _add_widened(
    first: int, step: int, blocks: Array, gate: Array, route: Route, total: Array
) -> None:
    origin, link, slot = route
    n_heads = blocks.shape[2]
    run = total.shape[2] // n_heads
    for p in range(len(slot)):
        if slot[p] % step == first:
            block, slopes, out = blocks[origin[p]], gate[link[p]], total[slot[p]]
            for k in range(out.shape[0]):
                for head in range(n_heads):
                    value, start = block[k, head], head * run
                    for h in range(run):
                        out[k, start + h] += value * slopes[start + h]


@kernel
def _add_narrowed(
    first: int, step: int, blocks: Array, gate: Array, route: Route, total: Array
) -> None:
    origin, link, slot = route
    n_heads = total.shape[2]
    run = blocks.shape[2] // n_heads
    for p in range(len(slot)):
        if slot[p] % step == first:
            block, slopes, out = blocks[origin[p]], gate[link[p]], total[slot[p]]
            for k in range(out.shape[0]):
                for head in range(n_heads):
                    dot, start = out[k, head], head * run
                    for h in range(run):
                        dot += block[k, start + h] * slopes[start + h]
                    out[k, head] = dot
