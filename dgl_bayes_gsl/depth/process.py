"""The beta-Bernoulli process over hops and edges: sticks, then a kernel, then masks."""

import functools
from collections.abc import Iterator

import pyro
import pyro.distributions as dist
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import kl_divergence

from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.depth.kernels import make_kernel
from dgl_bayes_gsl.depth.masks import MaskLogits, keep_probabilities, mean_keep_probabilities
from dgl_bayes_gsl.depth.options import Options
from dgl_bayes_gsl.depth.prepared import Prepared
from dgl_bayes_gsl.depth.sticks import Sticks
from dgl_bayes_gsl.ops.masks import draw_mask
from dgl_bayes_gsl.ops.noise import fresh_seed

# Draws of π behind the summaries that have no closed form.
_N_STICK_DRAWS = 20_000


class MaskProcess(nn.Module):
    """Draws a mask for each hop: an entry an edge, then one a self-loop if those are masked."""

    def __init__(self, options: Options, masks_self_loops: bool) -> None:
        super().__init__()
        self.options, self.masks_self_loops = options, masks_self_loops
        self.sticks = Sticks(options)
        self.kernel = make_kernel(options)

    def importances(self, graph: Prepared) -> list[Tensor]:
        """Each hop's values of ``κ / mean κ``."""
        if graph.histogram is None:
            whole = self._with_loops(self.kernel(graph.layers[0].measured), graph.edges.n_nodes)
            return [whole] * self.options.truncation
        edges = self.kernel(torch.cat([layer.measured for layer in graph.layers]), graph.histogram)
        parts = edges.split([layer.edges.n_edges for layer in graph.layers])
        pairs = zip(parts, graph.layers, strict=True)
        return [self._with_loops(part, layer.edges.n_dst) for part, layer in pairs]

    def mean_hop_probabilities(self) -> Tensor:
        """``(T, 1)`` posterior mean of π."""
        return self._hop_probabilities(self.sticks.posterior().mean)

    def hop_intervals(self, level: float) -> Tensor:
        """``(2, T)`` ends of the central credible intervals of π."""
        draws = self._many_draws()
        return draws.quantile(draws.new_tensor([1 - level, 1 + level]) / 2, dim=0)

    def edge_probabilities(self, graph: Prepared, pairs: Graph) -> Tensor:
        """``(T, E)`` posterior keep probabilities of any node pairs; 0 if they are not an edge."""
        draws = self._many_draws().T
        mean = self.mean_hop_probabilities()
        importance = self.kernel(graph.layers[0].measured)
        of_edges = mean_keep_probabilities(mean, draws, importance)
        of_loops = mean if self.masks_self_loops else torch.ones_like(mean)
        table = torch.cat([of_edges, of_loops, torch.zeros_like(mean)], dim=1).to(importance)

        low, high = torch.stack([pairs.src, pairs.dst]).sort(dim=0).values
        wanted, known = low * pairs.n_nodes + high, graph.edges.keys
        column = torch.searchsorted(known, wanted).where(torch.isin(wanted, known), -1)
        return table[:, column.where(low != high, -2)]

    def mean_masks(self, graph: Prepared) -> Iterator[Tensor]:
        """Keep probabilities at the posterior mean of π."""
        return map(keep_probabilities, self.mean_hop_probabilities(), self.importances(graph))

    def draw_masks(self, graph: Prepared) -> tuple[Iterator[Tensor], Tensor | float]:
        """A differentiable posterior draw, outside Pyro, and the sticks' KL in closed form."""
        posterior, learns = self.sticks.posterior(), self.options.beta_process
        hops = self._hop_probabilities(posterior.rsample() if learns else posterior.mean)
        masks = self._masks(graph, self.importances(graph), hops, [fresh_seed() for _ in hops])
        return masks, kl_divergence(posterior, self.sticks.prior()).sum() if learns else 0.0

    def posterior_masks(self, graph: Prepared, seed: int) -> Iterator[Iterator[Tensor]]:
        """``n_samples`` posterior draws, which are the same in any batch as on the whole graph."""
        importances, generator = self.importances(graph), torch.Generator().manual_seed(int(seed))
        for hops in self._hop_probabilities(self.sticks.draw(self.options.n_samples, generator)):
            yield self._masks(graph, importances, hops, [fresh_seed(generator) for _ in hops])

    def sample_sites(self, graph: Prepared, sticks: dist.Beta) -> Tensor:
        """Pyro's ``sticks`` and ``mask_logits`` sites, and the ``(..., T, M)`` mask logits.

        The model and the guide differ only in ``sticks``, so the masks' densities cancel in the
        ELBO.
        """
        # Pyro counts only plates that hold a site when it picks a dimension for particles.
        hops = functools.cache(lambda: pyro.plate("hops", self.options.truncation, dim=-2))
        nu = sticks.mean
        if self.options.beta_process:
            with hops():
                nu = pyro.sample("sticks", sticks)
        keep = keep_probabilities(self._hop_probabilities(nu), self.importances(graph)[0])
        if keep.shape[-1] == 0:  # Pyro has no empty plates.
            return keep
        with hops(), pyro.plate("edges", keep.shape[-1], dim=-1):
            return pyro.sample("mask_logits", MaskLogits(keep, self.options.temperature))

    def _with_loops(self, importance: Tensor, n_nodes: int) -> Tensor:
        # By the kernel, loops would outlive all edges and pass for depth. They count as average.
        return F.pad(importance, (0, n_nodes), value=1) if self.masks_self_loops else importance

    def _hop_probabilities(self, nu: Tensor) -> Tensor:
        """π from ν, both ``(..., T, 1)``. Sticks are independent, so means map to means."""
        return nu.cumprod(dim=-2) if self.options.beta_process else torch.ones_like(nu)

    def _many_draws(self) -> Tensor:
        """``(S, T)`` posterior draws of π."""
        sticks = self.sticks.draw(_N_STICK_DRAWS, torch.Generator().manual_seed(0))
        return self._hop_probabilities(sticks)[..., 0]

    def _masks(
        self,
        graph: Prepared,
        importances: list[Tensor],
        hop_probabilities: Tensor,
        seeds: list[int],
    ) -> Iterator[Tensor]:
        hops = zip(hop_probabilities, importances, seeds, graph.layers, strict=True)
        for pi, importance, seed, layer in hops:
            yield draw_mask(pi, importance, self.options.temperature, seed, layer.mask_ids)
