"""The beta-Bernoulli process over hops and edges: sticks, then a kernel, then masks."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyro
import pyro.distributions as dist
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_bayes_gsl.depth.kernels import make_kernel
from dgl_bayes_gsl.depth.masks import MaskLogits, keep_probabilities, mean_keep_probabilities
from dgl_bayes_gsl.depth.options import Options
from dgl_bayes_gsl.depth.prepared import PreparedGraph
from dgl_bayes_gsl.depth.sticks import Sticks, break_sticks

# Draws of π behind the summaries that have no closed form.
_N_STICK_DRAWS = 20_000


class MaskProcess(nn.Module):
    """Draws a ``(T, M)`` mask logit for each hop and edge, and self-loop if those are masked."""

    def __init__(self, options: Options, masks_self_loops: bool) -> None:
        super().__init__()
        self.options, self.masks_self_loops = options, masks_self_loops
        self.sticks = Sticks(options.truncation, options.alpha, options.beta)
        self.kernel = make_kernel(options.kernel)

    def importance(self, graph: PreparedGraph) -> Tensor:
        """``(M,)`` values of ``κ / mean κ``."""
        importance = self.kernel(graph.measured)
        # By the kernel, loops would outlive all edges and pass for depth. They count as average.
        return F.pad(importance, (0, graph.n_nodes if self.masks_self_loops else 0), value=1)

    def mean_hop_probabilities(self) -> Tensor:
        """``(T, 1)`` posterior mean of π."""
        return self._hop_probabilities(self.sticks.posterior().mean)

    def draw_hop_probabilities(self, n_draws: int, seed: int) -> Tensor:
        """``(n_draws, T, 1)`` posterior draws of π."""
        with _seeded(seed, self.sticks.raw_a.device):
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

    def mean_masks(self, graph: PreparedGraph) -> Tensor:
        """Keep probabilities at the posterior mean of π."""
        return keep_probabilities(self.mean_hop_probabilities(), self.importance(graph))

    def draw_mask_logits(self, graph: PreparedGraph, n_draws: int, seed: int) -> Iterator[Tensor]:
        """Posterior draws, one at a time. They leave torch's random state alone."""
        importance = self.importance(graph)
        seeds = torch.randint(2**31, (n_draws,), generator=torch.Generator().manual_seed(int(seed)))
        for hops, own_seed in zip(self.draw_hop_probabilities(n_draws, seed), seeds, strict=True):
            with _seeded(int(own_seed), importance.device):
                logits = self._mask_logits(hops, importance).sample()
            yield logits

    def sample_sites(self, graph: PreparedGraph, sticks: dist.Beta, score_masks: bool) -> Tensor:
        """Pyro's ``sticks`` and ``mask_logits`` sites, and the value of the second.

        The model and the guide differ only in ``sticks``. So the masks' densities cancel in the
        ELBO, and the two may agree to skip them with ``score_masks=False``.
        """
        importance = self.importance(graph)
        with pyro.plate("hops", self.options.truncation, dim=-2):
            nu = pyro.sample("sticks", sticks) if self.options.beta_process else sticks.mean
            logits = self._mask_logits(self._hop_probabilities(nu), importance)
            if len(importance) == 0:  # Pyro has no empty plates.
                return logits.sample()
            with pyro.plate("edges", len(importance), dim=-1):
                return pyro.sample("mask_logits", logits if score_masks else logits.mask(False))

    def _hop_probabilities(self, nu: Tensor) -> Tensor:
        return break_sticks(nu) if self.options.beta_process else torch.ones_like(nu)

    def _mask_logits(self, hop_probabilities: Tensor, importance: Tensor) -> MaskLogits:
        keep = keep_probabilities(hop_probabilities, importance)
        return MaskLogits(keep, self.options.temperature)


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        generator = torch.cuda.default_generators[device.index] if on_gpu else None
        (generator or torch.default_generator).manual_seed(int(seed))
        yield
