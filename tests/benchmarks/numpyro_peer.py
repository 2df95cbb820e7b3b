"""The workloads in NumPyro, under `DiscreteHMCGibbs`."""

from time import process_time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions, infer, sample

from tests.benchmarks import workloads


def ising():
    field = workloads.ising_field()
    s = 2 * sample("z", distributions.Bernoulli(0.5).expand(field.shape)) - 1
    bonds = (s[1:] * s[:-1]).sum() + (s[:, 1:] * s[:, :-1]).sum()
    numpyro.factor("energy", 0.4 * bonds + (field * s).sum())


def predictor(design):
    included = sample("z", distributions.Bernoulli(10 / 500).expand([500]))
    return design @ (included * sample("beta", distributions.Normal(0, 2).expand([500])))


def regression():
    design, y, _ = workloads.selection_data("normal")
    sigma = sample("sigma", distributions.HalfNormal(1))
    sample("y", distributions.Normal(predictor(design), sigma), obs=y)


def logistic():
    design, y, _ = workloads.selection_data("logistic")
    sample("y", distributions.Bernoulli(logits=predictor(design)), obs=y.astype(int))


def features():
    shares = sample("pi", distributions.Beta(0.5, 1).expand([12]))
    held = sample("z", distributions.Bernoulli(shares).expand([500, 12]))
    mean = held @ sample("loadings", distributions.Normal().expand([12, 36]))
    sigma = sample("sigma", distributions.HalfNormal(1))
    sample("y", distributions.Normal(mean, sigma), obs=workloads.planted_images(500)[0])


def mixture():
    weights = sample("w", distributions.Dirichlet(jnp.ones(5)))
    label = sample("z", distributions.Categorical(weights).expand([5000]))
    mean = sample("mu", distributions.Normal(3 * jnp.arange(5), 2))[label]
    sigma = sample("sigma", distributions.HalfNormal(1))
    sample("y", distributions.Normal(mean, sigma), obs=workloads.mixture_data())


MODELS = {model.__name__: model for model in (ising, regression, logistic, features, mixture)}


def run(name, start, quantity, tune, seconds):
    """Return the quantity's draws, the CPU seconds that they took, and those of compiling."""
    numpyro.enable_x64()
    began = process_time()
    inner = infer.NUTS(MODELS[name], init_strategy=infer.init_to_value(values=start))
    kernel = infer.DiscreteHMCGibbs(inner, modified=True)
    state = kernel.init(jax.random.PRNGKey(0), tune, {"z": jnp.asarray(start["z"])}, (), {})
    advance = jax.jit(lambda state: kernel.sample(state, (), {}))
    state = jax.block_until_ready(advance(advance(state)))
    compiling = process_time() - began
    for _ in range(tune):
        state = jax.block_until_ready(advance(state))
    draws, began = [], process_time()
    while process_time() < began + seconds:
        state = advance(state)
        draws.append(quantity(np.asarray(state.z["z"])))
    return np.array(draws), process_time() - began, compiling
