"""Checks a Target against PyMC's own log-density."""

import numpy as np
import pytest

from pymc_bnp.local import Target

# Python evaluation of the site-independent parts saves compiling them for every test.
UNCOMPILED = {"mode": "FAST_COMPILE"}


def full_log_density(model):
    with model:
        function = model.compile_logp(**UNCOMPILED)

    def evaluate(point):
        with np.errstate(all="ignore"):
            value = float(function(point))
        return value if np.isfinite(value) else -np.inf

    return evaluate


def all_deltas(target):
    lower, upper = target.bounds
    return [
        [target.delta(site, value) for value in range(lower[site], upper[site] + 1)]
        for site in range(target.size)
    ]


def jitter(point, rng):
    return {
        name: value + rng.normal(0, 0.3, value.shape) if value.dtype.kind == "f" else value
        for name, value in point.items()
    }


def wander(target, point, log_density, rng, commits=50):
    """Commit random changes, forbidden ones too, checking each. Return the densities seen."""
    target.refresh(point)
    lower, upper = target.bounds
    seen = [log_density(point)]
    assert target.log_density() == pytest.approx(seen[0], rel=1e-9, abs=1e-8)
    for count in range(commits):
        # A rejected change must leave no trace.
        other = rng.integers(target.size)
        target.delta(other, rng.integers(lower[other], upper[other] + 1))
        site = rng.integers(target.size)
        value = rng.integers(lower[site], upper[site] + 1)
        before = all_deltas(target) if count % 5 == 0 else None
        delta = target.delta(site, value)
        assert target.commit(site, value) == pytest.approx(delta, abs=1e-9)

        old, new = seen[-1], log_density(point | target.values())
        expected = -np.inf if new == -np.inf else new - old
        assert delta == pytest.approx(expected, rel=1e-8, abs=1e-8 + 1e-12 * min(abs(old), 1e9))
        assert target.log_density() == pytest.approx(new, rel=1e-9, abs=1e-8)
        if before and np.isfinite(old + new):
            after = all_deltas(target)
            for untouched in np.setdiff1d(np.arange(target.size), target.affected(site)):
                assert after[untouched] == pytest.approx(before[untouched], rel=1e-8, abs=1e-8)
        # Stay near the allowed states, where the deltas say something.
        if new == -np.inf and rng.random() < 0.5:
            target.refresh(point)
            new = seen[0]
        elif new > -np.inf and seen[0] == -np.inf:
            point, seen[0] = point | target.values(), new
        seen.append(new)
    return np.array(seen)


def compare_with_pymc(model, variables, seed=0):
    """Check a Target at two values of the other variables; return it and the densities seen."""
    rng = np.random.default_rng(seed)
    target = Target(variables, model=model, compile_kwargs=UNCOMPILED)
    log_density, point = full_log_density(model), model.initial_point(seed)
    seen = [wander(target, jitter(point, rng), log_density, rng) for _ in range(2)]
    return target, np.concatenate(seen)
