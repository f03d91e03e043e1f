"""The beta-Bernoulli process over hops and edges: sticks, then a kernel, then masks."""

import functools
from collections.abc import Iterator

import pyro
import pyro.distributions as dist
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_bayes_gsl.depth.batches import View
from dgl_bayes_gsl.depth.draws import draw_mask
from dgl_bayes_gsl.depth.kernels import make_kernel
from dgl_bayes_gsl.depth.masks import MaskLogits, keep_probabilities, mean_keep_probabilities
from dgl_bayes_gsl.depth.options import Options
from dgl_bayes_gsl.depth.prepared import PreparedGraph
from dgl_bayes_gsl.depth.sticks import Sticks, break_sticks
from dgl_bayes_gsl.noise import fresh_seed, seeded

# Draws of π behind the summaries that have no closed form.
_N_STICK_DRAWS = 20_000


class MaskProcess(nn.Module):
    """Draws a mask for each hop: an entry an edge, then one a self-loop if those are masked."""

    def __init__(self, options: Options, masks_self_loops: bool) -> None:
        super().__init__()
        self.options, self.masks_self_loops = options, masks_self_loops
        self.sticks = Sticks(options.truncation, options.alpha, options.beta)
        self.kernel = make_kernel(options.kernel)

    def importances(self, graph: View) -> list[Tensor]:
        """Each hop's values of ``κ / mean κ``."""
        if isinstance(graph, PreparedGraph):
            whole = self._with_loops(self.kernel(graph.measured), graph.n_nodes)
            return [whole] * self.options.truncation
        edges = self.kernel(torch.cat([layer.measured for layer in graph.layers]), graph.census)
        parts = zip(
            edges.split([layer.n_edges for layer in graph.layers]), graph.layers, strict=True
        )
        return [self._with_loops(part, layer.n_nodes) for part, layer in parts]

    def mean_hop_probabilities(self) -> Tensor:
        """``(T, 1)`` posterior mean of π."""
        return self._hop_probabilities(self.sticks.posterior().mean)

    def draw_hop_probabilities(self, n_draws: int, seed: int) -> Tensor:
        """``(n_draws, T, 1)`` posterior draws of π."""
        with seeded(seed, self.sticks.raw_a.device):
            return self._hop_probabilities(self.sticks.posterior().sample((n_draws,)))

    def hop_intervals(self, level: float) -> Tensor:
        """``(2, T)`` ends of the central credible intervals of π."""
        draws = self.draw_hop_probabilities(_N_STICK_DRAWS, seed=0)[..., 0]
        return draws.quantile(draws.new_tensor([1 - level, 1 + level]) / 2, dim=0)

    def edge_probabilities(self, graph: PreparedGraph, src: Tensor, dst: Tensor) -> Tensor:
        """``(T, E)`` posterior keep probabilities of any node pairs; 0 if they are not an edge."""
        draws = self.draw_hop_probabilities(_N_STICK_DRAWS, seed=0)[..., 0].T
        mean = self.mean_hop_probabilities()
        importance = self.kernel(graph.measured)
        of_edges = mean_keep_probabilities(mean, draws, importance)
        of_loops = mean if self.masks_self_loops else torch.ones_like(mean)
        table = torch.cat([of_edges, of_loops, torch.zeros_like(mean)], dim=1).to(importance)

        low, high = torch.stack([src, dst]).to(graph.edges.src).sort(dim=0).values
        wanted, known = low * graph.n_nodes + high, graph.edges.keys
        column = torch.searchsorted(known, wanted).where(torch.isin(wanted, known), -1)
        return table[:, column.where(low != high, -2)]

    def mean_masks(self, graph: View) -> Iterator[Tensor]:
        """Keep probabilities at the posterior mean of π."""
        return map(keep_probabilities, self.mean_hop_probabilities(), self.importances(graph))

    def draw_masks(self, graph: View, hop_probabilities: Tensor) -> Iterator[Tensor]:
        """Differentiable masks for ``(T, 1)`` values of π, outside Pyro."""
        seeds = [fresh_seed() for _ in hop_probabilities]
        return self._masks(graph, self.importances(graph), hop_probabilities, seeds)

    def posterior_masks(self, graph: View, seed: int) -> Iterator[Iterator[Tensor]]:
        """``n_samples`` posterior draws, which are the same in any batch as on the whole graph."""
        importances = self.importances(graph)
        with seeded(seed, self.sticks.raw_a.device):
            sticks = self.sticks.posterior().sample((self.options.n_samples,))
            seeds = [[fresh_seed() for _ in draw] for draw in sticks]
        for hops, own_seeds in zip(self._hop_probabilities(sticks), seeds, strict=True):
            yield self._masks(graph, importances, hops, own_seeds)

    def sample_sites(self, graph: View | None, sticks: dist.Beta) -> Tensor:
        """Pyro's ``sticks`` and ``mask_logits`` sites, and the ``(..., T, M)`` mask logits.

        The model and the guide differ only in ``sticks``, so the masks' densities cancel in the
        ELBO. The two may agree to leave that site out, by passing no graph: the result is then π.
        """
        # Pyro counts only plates that hold a site when it picks a dimension for particles.
        hops = functools.cache(lambda: pyro.plate("hops", self.options.truncation, dim=-2))
        nu = sticks.mean
        if self.options.beta_process:
            with hops():
                nu = pyro.sample("sticks", sticks)
        if graph is None:
            return self._hop_probabilities(nu)
        keep = keep_probabilities(self._hop_probabilities(nu), self.importances(graph)[0])
        if keep.shape[-1] == 0:  # Pyro has no empty plates.
            return keep
        with hops(), pyro.plate("edges", keep.shape[-1], dim=-1):
            return pyro.sample("mask_logits", MaskLogits(keep, self.options.temperature))

    def _with_loops(self, importance: Tensor, n_nodes: int) -> Tensor:
        # By the kernel, loops would outlive all edges and pass for depth. They count as average.
        return F.pad(importance, (0, n_nodes), value=1) if self.masks_self_loops else importance

    def _hop_probabilities(self, nu: Tensor) -> Tensor:
        return break_sticks(nu) if self.options.beta_process else torch.ones_like(nu)

    def _masks(
        self, graph: View, importances: list[Tensor], hop_probabilities: Tensor, seeds: list[int]
    ) -> Iterator[Tensor]:
        for hop, (pi, importance) in enumerate(zip(hop_probabilities, importances, strict=True)):
            ids = None if isinstance(graph, PreparedGraph) else graph.layer(hop).mask_ids
            yield draw_mask(pi, importance, self.options.temperature, seeds[hop], ids)
