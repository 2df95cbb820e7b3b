"""A Gibbs sweep written by hand for each workload: the speed to aim for."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numba import njit
from pymc.distributions.transforms import simplex
from pymc.step_methods import BlockedStep
from scipy import special

from tests.benchmarks import workloads

loop = njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")


@loop
def takes(log_odds, rng):
    return rng.random() * (1 + np.exp(-log_odds)) < 1


@loop
def ising_sweep(z, field, rng):
    rows, columns = z.shape
    spins = np.zeros((rows + 2, columns + 2))
    spins[1:-1, 1:-1] = 2 * z - 1
    for i in range(rows):
        for j in range(columns):
            around = spins[i, j + 1] + spins[i + 2, j + 1] + spins[i + 1, j] + spins[i + 1, j + 2]
            z[i, j] = takes(2 * (0.4 * around + field[i, j]), rng)
            spins[i + 1, j + 1] = 2 * z[i, j] - 1


@loop
def linear_sweep(z, columns, norms, residual, slopes, prior, sigma, rng):
    for j in range(z.size):
        step, column = (1 - 2 * z[j]) * slopes[j], columns[j]
        product = 0.0
        for i in range(residual.size):
            product += column[i] * residual[i]
        if takes(
            (1 - 2 * z[j]) * prior[j] + step * (product - step * norms[j] / 2) / sigma**2, rng
        ):
            z[j] = 1 - z[j]
            for i in range(residual.size):
                residual[i] -= step * column[i]


@loop
def features_sweep(z, loadings, residuals, prior, sigma, rng):
    norms, ones = (loadings**2).sum(axis=1), np.ones(len(loadings))
    for row in range(len(z)):
        linear_sweep(z[row], loadings, norms, residuals[row], ones, prior, sigma, rng)


@loop
def logistic_sweep(z, columns, predictor, signs, slopes, prior, rng):
    current = -np.logaddexp(0, -signs * predictor).sum()
    for j in range(z.size):
        step, trial = (1 - 2 * z[j]) * slopes[j], 0.0
        for i in range(signs.size):
            margin = signs[i] * (predictor[i] + step * columns[j, i])
            trial += min(margin, 0) - np.log1p(np.exp(-abs(margin)))
        if takes((1 - 2 * z[j]) * prior + trial - current, rng):
            z[j], current = 1 - z[j], trial
            predictor += step * columns[j]


@loop
def mixture_sweep(z, y, weights, means, sigma, rng):
    running = np.empty(means.size)
    for i in range(y.size):
        total = 0.0
        for k in range(means.size):
            total += weights[k] * np.exp(-0.5 * ((y[i] - means[k]) / sigma) ** 2)
            running[k] = total
        mark, z[i] = total * rng.random(), 0
        for k in range(means.size - 1):
            z[i] += running[k] < mark


def ising():
    field = workloads.ising_field()
    return lambda z, point, rng: ising_sweep(z, field, rng)


def regression():
    design, y, _ = workloads.selection_data("normal")
    columns, norms = design.T.copy(), (design**2).sum(axis=0)
    prior = np.full(500, special.logit(10 / 500))

    def sweep(z, point, rng):
        slopes, sigma, on = point["beta"], np.exp(point["sigma_log__"]), z > 0
        linear_sweep(z, columns, norms, y - slopes[on] @ columns[on], slopes, prior, sigma, rng)

    return sweep


def logistic():
    design, y, _ = workloads.selection_data("logistic")
    columns, signs, prior = design.T.copy(), 2.0 * y - 1, special.logit(10 / 500)

    def sweep(z, point, rng):
        slopes, on = point["beta"], z > 0
        logistic_sweep(z, columns, slopes[on] @ columns[on], signs, slopes, prior, rng)

    return sweep


def features():
    y, _ = workloads.planted_images(500)

    def sweep(z, point, rng):
        loadings, sigma = point["loadings"], np.exp(point["sigma_log__"])
        features_sweep(z, loadings, y - z @ loadings, point["pi_logodds__"], sigma, rng)

    return sweep


def mixture():
    y = workloads.mixture_data()
    free = pt.dvector()
    to_weights = pm.compile([free], simplex.backward(free))

    def sweep(z, point, rng):
        weights, sigma = to_weights(point["w_simplex__"]), np.exp(point["sigma_log__"])
        mixture_sweep(z, y, weights, point["mu"], sigma, rng)

    return sweep


LOOPS = {build.__name__: build for build in (ising, regression, logistic, features, mixture)}


class HandLoop(BlockedStep):
    """The loop for the workload of this name, as a PyMC step."""

    name = "hand_loop"
    stats_dtypes_shapes = {}

    def __init__(self, vars, *, workload, model):
        self.vars = [model.rvs_to_values[variable] for variable in vars]
        self.sweep, self.rng = LOOPS[workload](), np.random.default_rng(0)

    def step(self, point):
        z = point["z"].copy()
        self.sweep(z, point, self.rng)
        return point | {"z": z}, [{}]
