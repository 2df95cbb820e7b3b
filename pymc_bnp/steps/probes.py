"""Reading tables of log-density off a Target, one change of a site at a time.

A state has a finite part and a number of violations (summands that are not finite). Both are sums
over the factors, so both can be pieced together from local changes, even through forbidden states.
"""

import warnings

import numpy as np
from numba import njit

from pymc_bnp.local import kernel
from pymc_bnp.steps.choice import pick_from_logs

# Past this, adding changes along a path loses the digits that tell its ends apart.
ROUGH = 1e11


@njit(cache=True)
def move(handle: int, site: int, value: int) -> float:
    """Commit a value, and return the change of the finite part."""
    kernel.commit(handle, site, value)
    return kernel.finite_change(handle)


@njit(cache=True)
def smooth_move(handle: int, site: int, value: int) -> float:
    """As `move`, but return NaN for a change that would swamp a sum."""
    change = move(handle, site, value)
    return change if abs(change) <= ROUGH else np.nan


@njit(cache=True)
def tempered_density(handle: int) -> float:
    """Return the log-density on the scale of the changes: slow, but immune to huge penalties."""
    total = kernel.log_density(handle, False)
    return total * kernel.inverse_temperature(handle) if total > -np.inf else total


@njit(cache=True)
def probe(handle: int, site: int, value: int) -> tuple[float, int]:
    """Return the change of the finite part, and the violations, if the site took the value."""
    if kernel.is_allowed(handle) and kernel.delta(handle, site, value) > -np.inf:
        return kernel.finite_change(handle), 0
    old = kernel.value_of(handle, site)
    change, violations = move(handle, site, value), kernel.violations(handle)
    kernel.commit(handle, site, old)
    return change, violations


@njit(cache=True)
def redraw_site(handle: int, site: int, logs: np.ndarray, uniform: float) -> bool:
    """Draw one site given all others; return whether it changed. `logs` is scratch space."""
    lower, upper = kernel.bounds(handle, site)
    current = kernel.value_of(handle, site)
    for value in range(lower, upper + 1):
        logs[value - lower] = 0.0 if value == current else kernel.delta(handle, site, value)
    chosen = lower + pick_from_logs(logs, upper - lower + 1, uniform)
    if chosen != current:
        kernel.commit(handle, site, chosen)
    return chosen != current


def warn_of_roughness(step: str) -> None:
    warnings.warn(
        f"{step} met a change of log-density above {ROUGH:g}, which would swamp the other terms, "
        "and drew one site at a time. That is correct but mixes slowly. Write a hard constraint "
        "as -np.inf, not as a large penalty.",
        UserWarning,
        stacklevel=2,
    )
