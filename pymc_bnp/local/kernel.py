"""What a sampler's compiled loop can ask of a Target.

Each function takes `Target.handle`, a plain integer. A loop written against them is compiled
once and serves every model. Sites are numbered through the variables in order, each flattened
in C order. Arguments are not checked.
"""

import numpy as np
from numba import njit

from pymc_bnp.local import memory
from pymc_bnp.local.factors import Factors
from pymc_bnp.local.pointers import call, floats_at, integers_at


@njit(cache=True)
def size(handle: int) -> int:
    """Return the number of sites."""
    return integers_at(handle)[memory.SIZE]


@njit(cache=True)
def value_of(handle: int, site: int) -> int:
    words = integers_at(handle)
    return words[words[memory.VALUES] + site]


@njit(cache=True)
def bounds(handle: int, site: int) -> tuple[int, int]:
    """Return the smallest and the largest value of a site."""
    words = integers_at(handle)
    return words[words[memory.LOWER] + site], words[words[memory.UPPER] + site]


@njit(cache=True)
def attempt(handle: int, site: int, value: int, threshold: float) -> float:
    """Return the change of log-density if the site took the value; commit it if above `threshold`.

    The change is -inf into a forbidden state, and +inf out of one.
    """
    words = integers_at(handle)
    return call(words[memory.MOVE], floats_at(handle), words, site, value, threshold)


@njit(cache=True)
def delta(handle: int, site: int, value: int) -> float:
    """Return the change of log-density if the site took the value."""
    return attempt(handle, site, value, np.inf)


@njit(cache=True)
def commit(handle: int, site: int, value: int) -> float:
    """Give the site the value, allowed or not, and return the change of log-density."""
    return attempt(handle, site, value, -np.inf)


@njit(cache=True)
def finite_change(handle: int) -> float:
    """Return the last priced change, leaving out summands that are not finite.

    Over a chain of commits between two allowed states these add up to the true change, whatever
    forbidden states lie between.
    """
    return floats_at(handle)[memory.CHANGE]


@njit(cache=True)
def log_density(handle: int, anew: bool = False) -> float:
    """Return the sum of the terms that depend on the sites; `anew` recomputes every stage."""
    words = integers_at(handle)
    return call(words[memory.REFRESH], floats_at(handle), words, np.int64(anew), 0, 0.0)


@njit(cache=True)
def load(handle: int, values: np.ndarray) -> float:
    """Give every site its value from an array, and return `log_density`."""
    words = integers_at(handle)
    first = words[memory.VALUES]
    for site in range(size(handle)):
        words[first + site] = values[site]
    return log_density(handle, True)


@njit(cache=True)
def set_inverse_temperature(handle: int, power: float) -> None:
    """Multiply every finite change by `power`, until the next refresh.

    Forbidden states stay forbidden, and `log_density` is not scaled.
    """
    floats_at(handle)[memory.POWER] = power


@njit(cache=True)
def inverse_temperature(handle: int) -> float:
    return floats_at(handle)[memory.POWER]


@njit(cache=True)
def affected(factors: Factors, site: int, seen: np.ndarray, found: np.ndarray) -> int:
    """List in `found` the sites whose deltas a commit at `site` may change; return how many.

    `seen` has a flag for each site, all False before and after.
    """
    found[0], seen[site], count = site, True, 1
    for entry in range(factors.site_starts[site], factors.site_starts[site + 1]):
        factor = factors.site_factors[entry]
        for member in range(factors.factor_starts[factor], factors.factor_starts[factor + 1]):
            other = factors.factor_sites[member]
            if not seen[other]:
                found[count], seen[other] = other, True
                count += 1
    for index in range(count):
        seen[found[index]] = False
    return count


@njit(cache=True)
def violations(handle: int) -> int:
    """Return the number of summands that are not finite; each belongs to one factor."""
    return integers_at(handle)[memory.VIOLATIONS]


@njit(cache=True)
def is_allowed(handle: int) -> bool:
    """Return whether the current state's log-density is finite."""
    return integers_at(handle)[memory.VIOLATIONS] == 0
