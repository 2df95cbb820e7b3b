"""Gibbs sampling of inclusion bits, with moves that exchange one predictor for another."""

from typing import Any

import numpy as np
from numba import njit
from pymc.step_methods.compound import Competence
from pytensor.graph.basic import Variable

from pymc_bnp.arguments import whole_number
from pymc_bnp.distributions.spike_slab import spike_slab_parameters, spike_slab_variables
from pymc_bnp.local import kernel
from pymc_bnp.regression.models import free_parents, has_finite_support, model_of
from pymc_bnp.steps.choice import below, pick_from_logs
from pymc_bnp.steps.discrete_gibbs import gibbs_sweeps
from pymc_bnp.steps.hamming_ball import ROUGH
from pymc_bnp.steps.local_step import MAX_SWEEPS, LocalStep, Variables

# By default the sweeps of a draw visit about this many sites, which hides PyMC's cost of a draw.
VISITS, MOST_SWEEPS = 30_000, 10


@njit(cache=True)
def swap_moves(handle: int, swaps: int, rng: np.random.Generator) -> int:
    """Switch off a random bit, then switch on one drawn from its exact conditional law.

    Every candidate has as many bits on, so each is as likely to lead to the state between them.
    That state may be forbidden. Return the number of moves that changed the model.
    """
    size = kernel.size(handle)
    on, off, logs = np.empty(size, np.int64), np.empty(size + 1, np.int64), np.empty(size + 1)
    ons = offs = changed = 0
    for site in range(size):
        lower, upper = kernel.bounds(handle, site)
        if upper - lower == 1 and kernel.value_of(handle, site) == upper:
            on[ons], ons = site, ons + 1
        elif upper - lower == 1:
            off[offs], offs = site, offs + 1
    for _ in range(swaps if ons and offs else 0):
        place = below(ons, rng)
        off[offs] = on[place]
        kernel.commit(handle, on[place], kernel.value_of(handle, on[place]) - 1)
        # Beside a huge penalty, differences lose the digits that tell the candidates apart.
        rough = abs(kernel.log_density(handle, False)) > ROUGH and kernel.is_allowed(handle)
        for index in range(offs + 1):
            site = off[index]
            value = kernel.value_of(handle, site)
            if rough:
                kernel.commit(handle, site, value + 1)
                logs[index] = kernel.log_density(handle, False)
                kernel.commit(handle, site, value)
            else:
                allowed = kernel.delta(handle, site, value + 1) > -np.inf
                logs[index] = kernel.finite_change(handle) if allowed else -np.inf
        chosen = pick_from_logs(logs, offs + 1, rng.random())
        kernel.commit(handle, off[chosen], kernel.value_of(handle, off[chosen]) + 1)
        on[place], off[chosen] = off[chosen], on[place]
        changed += chosen != offs
    return changed


class SpikeSlabGibbs(LocalStep):
    """Redraw each inclusion bit in turn, then exchange included predictors for others.

    A swap removes a random included predictor and draws its replacement from all the others and
    itself, in proportion to the posterior. So correlated predictors trade places even when
    models with both or neither are unlikely. The bits may have any prior, and the step is exact
    for any model. `pm.sample` chooses it for the bits of a `SpikeSlabRegression`.

    Parameters
    ----------
    vars : variable or list of variables
        Discrete variables with a finite support. Swaps act on the elements that have two values.
    swaps : int, default 2
        Swaps after each sweep. Each prices every excluded predictor once.
    sweeps : int, optional
        Sweeps in one draw. By default 10, falling to 1 as the bits grow from 3,000 to 30,000.
    model, rng, initial_point, compile_kwargs, blocked
        As for PyMC's steps.

    Notes
    -----
    `bnp_acceptance` is the share of single-bit visits that changed the bit. `bnp_moves` counts
    those changes, and two for each swap that changed the model.
    """

    name = "spike_slab_gibbs"

    def __init__(
        self, vars: Variables, *, swaps: int = 2, sweeps: int | None = None, **options: Any
    ) -> None:
        self.swaps = whole_number("swaps", swaps, 0, MAX_SWEEPS)
        self._chooses_sweeps = sweeps is None
        super().__init__(vars, sweeps=1 if sweeps is None else sweeps, **options)

    def _prepare(self) -> None:
        if self._chooses_sweeps:
            self.sweeps = int(np.clip(VISITS // max(1, self.target.size), 1, MOST_SWEEPS))

    def _advance(self, sweeps: int) -> tuple[int, float]:
        handle, flips, swaps = self.target.handle, 0, 0
        if not sweeps:
            gibbs_sweeps(handle, 0, self.rng)
            swap_moves(handle, 0, self.rng)
        for _ in range(sweeps):
            flips += gibbs_sweeps(handle, 1, self.rng)[0]
            swaps += swap_moves(handle, self.swaps, self.rng)
        return flips + 2 * swaps, flips / max(1, sweeps * self.target.size)

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        model = model_of(var)
        regressions = [] if model is None else spike_slab_variables(model)
        included = [spike_slab_parameters(item).included for item in regressions]
        ours = included and var in free_parents(included, model) and has_finite_support(var)
        return Competence.IDEAL if ours else Competence.INCOMPATIBLE
