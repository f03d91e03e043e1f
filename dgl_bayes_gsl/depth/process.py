"""The beta-Bernoulli process over hops and edges: sticks, then a kernel, then masks."""

import functools
import itertools
from collections.abc import Iterable, Iterator

import pyro
import pyro.distributions as dist
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import kl_divergence

from dgl_bayes_gsl.checks import check_range
from dgl_bayes_gsl.data import Graph
from dgl_bayes_gsl.depth.kernels import make_kernel
from dgl_bayes_gsl.depth.masks import MaskLogits, keep_probabilities, mean_keep_probabilities
from dgl_bayes_gsl.depth.options import Options, ProcessOptions
from dgl_bayes_gsl.depth.prepared import Prepared
from dgl_bayes_gsl.depth.sites import site_name
from dgl_bayes_gsl.depth.sticks import Sticks
from dgl_bayes_gsl.ops.masks import draw_mask
from dgl_bayes_gsl.randomness import fresh_seed

# Draws of π behind the summaries that have no closed form.
_N_STICK_DRAWS = 20_000


class BetaBernoulli(nn.Module):
    """The sticks, and the masks that they give to edges of any importances."""

    def __init__(self, options: ProcessOptions) -> None:
        super().__init__()
        self.options, self.sticks = options, Sticks(options)

    def mean_hop_probabilities(self) -> Tensor:
        """``(T, 1)`` posterior mean of π."""
        return self._hop_probabilities(self.sticks.posterior().mean)

    def hop_intervals(self, level: float) -> Tensor:
        """``(2, T)`` ends of the central credible intervals of π."""
        check_range("level", level, 0, 1)
        draws = self._many_draws()
        return draws.quantile(draws.new_tensor([1 - level, 1 + level]) / 2, dim=0)

    def kl(self, prior: dist.Beta | None = None) -> Tensor:
        """The sticks' KL divergence in closed form, from their own prior or from this one."""
        divergence = kl_divergence(self.sticks.posterior(), prior or self.sticks.prior()).sum()
        return divergence if self.options.beta_process else torch.zeros_like(divergence)

    def draw_hop_probabilities(self) -> Tensor:
        """A differentiable ``(T, 1)`` posterior draw of π, outside Pyro."""
        sticks, learns = self.sticks, self.options.beta_process
        return self._hop_probabilities(sticks.rsample() if learns else sticks.posterior().mean)

    def masks(
        self,
        hop_probabilities: Tensor,
        importances: Iterable[Tensor],
        mask_ids: Iterable[Tensor | None],
        generator: torch.Generator | None = None,
    ) -> Iterator[Tensor]:
        """A relaxed mask for each hop. An entry's noise depends on its id, or else on its place."""
        seeds = [fresh_seed(generator) for _ in hop_probabilities]
        temperatures = itertools.repeat(self.options.temperature)
        return map(draw_mask, hop_probabilities, importances, temperatures, seeds, mask_ids)

    def sample_sites(self, importance: Tensor, sticks: dist.Beta) -> Tensor:
        """Pyro's ``sticks`` and ``mask_logits`` sites, and the ``(..., T, M)`` mask logits.

        The model and the guide differ only in ``sticks``, so the masks' densities cancel in the
        ELBO.
        """
        named = functools.partial(site_name, self.options.name)
        # Pyro counts only plates that hold a site when it picks a dimension for particles.
        hops = functools.cache(lambda: pyro.plate(named("hops"), self.options.truncation, dim=-2))
        nu = sticks.mean
        if self.options.beta_process:
            with hops():
                nu = pyro.sample(named("sticks"), sticks)
        keep = keep_probabilities(self._hop_probabilities(nu), importance)
        if keep.shape[-1] == 0:  # Pyro has no empty plates.
            return keep
        with hops(), pyro.plate(named("edges"), keep.shape[-1], dim=-1):
            return pyro.sample(named("mask_logits"), MaskLogits(keep, self.options.temperature))

    def _hop_probabilities(self, nu: Tensor) -> Tensor:
        """π from ν, both ``(..., T, 1)``. Sticks are independent, so means map to means."""
        return nu.cumprod(dim=-2) if self.options.beta_process else torch.ones_like(nu)

    def _many_draws(self) -> Tensor:
        """``(S, T)`` posterior draws of π."""
        sticks = self.sticks.draw(_N_STICK_DRAWS, torch.Generator().manual_seed(0))
        return self._hop_probabilities(sticks)[..., 0]


class MaskProcess(BetaBernoulli):
    """The same with a kernel: an entry an edge, then one a self-loop if those are masked."""

    options: Options

    def __init__(self, options: Options, masks_self_loops: bool) -> None:
        super().__init__(options)
        self.masks_self_loops, self.kernel = masks_self_loops, make_kernel(options)

    def importances(self, graph: Prepared) -> list[Tensor]:
        """Each hop's values of ``κ / mean κ``."""
        if graph.histogram is None:
            whole = self._with_loops(self.kernel(graph.layers[0].measured), graph.edges.n_nodes)
            return [whole] * self.options.truncation
        edges = self.kernel(torch.cat([layer.measured for layer in graph.layers]), graph.histogram)
        parts = edges.split([layer.edges.n_edges for layer in graph.layers])
        pairs = zip(parts, graph.layers, strict=True)
        return [self._with_loops(part, layer.edges.n_dst) for part, layer in pairs]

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

    def draw_masks(self, graph: Prepared) -> Iterator[Tensor]:
        """A differentiable posterior draw, outside Pyro."""
        return self.masks(self.draw_hop_probabilities(), self.importances(graph), graph.mask_ids)

    def posterior_masks(self, graph: Prepared, seed: int) -> Iterator[Iterator[Tensor]]:
        """``n_samples`` posterior draws, which are the same in any batch as on the whole graph."""
        importances, generator = self.importances(graph), torch.Generator().manual_seed(int(seed))
        for hops in self._hop_probabilities(self.sticks.draw(self.options.n_samples, generator)):
            yield self.masks(hops, importances, graph.mask_ids, generator)

    def _with_loops(self, importance: Tensor, n_nodes: int) -> Tensor:
        # By the kernel, loops would outlive all edges and pass for depth. They count as average.
        return F.pad(importance, (0, n_nodes), value=1) if self.masks_self_loops else importance
