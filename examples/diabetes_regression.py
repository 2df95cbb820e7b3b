"""Least squares, the Bayesian lasso and spike-and-slab on the diabetes data of Efron et al. (2004).

python examples/diabetes_regression.py [--draws 1000] [--figures DIRECTORY]
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats
from sklearn.datasets import load_diabetes

import pymc_bnp as bnp

LEVELS = [0.025, 0.5, 0.975]


def least_squares(X, y, new):
    """Return each slope's estimate between its 95% limits, and predictions for the new rows."""
    design = np.column_stack([np.ones(len(X)), X])
    estimate, [squares], rank, _ = np.linalg.lstsq(design, y)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / (len(X) - rank))
    limits = estimate + np.outer(stats.t.ppf(LEVELS, len(X) - rank), errors)
    return limits[:, 1:], estimate[0] + new.to_numpy() @ estimate[1:]


def summarize(beta, predictions):
    return beta.quantile(LEVELS, ("chain", "draw")).values, predictions.mu.mean(("chain", "draw"))


def plot_coefficients(fits, names):
    _, ax = plt.subplots(figsize=(7, 3.6), layout="constrained")
    ax.axhline(0, color="0.7", linewidth=1)
    for shift, (label, ((low, middle, high), _)) in zip((-0.2, 0, 0.2), fits.items(), strict=True):
        at = np.arange(len(names)) + shift
        ax.errorbar(at, middle, [middle - low, high - middle], fmt="o", markersize=4, label=label)
    ax.set_xticks(range(len(names)), names)
    ax.set_ylabel("coefficient: median and 95% interval")
    ax.legend(frameon=False)
    return ax


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument(
        "--figures", type=Path, help="save the figures here instead of showing them"
    )
    options = parser.parse_args(arguments)
    sampling = {"draws": options.draws, "tune": 200, "chains": 4, "cores": 1, "random_seed": 1}

    # The columns come centred and of length 1, which suits the lasso's single penalty.
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    held_out = X.index % 5 == 0
    X, y, new, truth = X[~held_out], y[~held_out], X[held_out], y[held_out].to_numpy()
    fits = {"least squares": least_squares(X, y, new)}

    with pm.Model():
        bnp.BayesianLasso("fit", X, y)
        idata = pm.sample(**sampling)
        predictions = bnp.predict_regression(idata, new, random_seed=1)
    fits["Bayesian lasso"] = summarize(idata.posterior["fit_beta"], predictions)

    with pm.Model():
        included = pm.Bernoulli("included", 0.5, shape=X.shape[1])
        bnp.SpikeSlabRegression("y", X, included, g=len(X), observed=y)
        idata = pm.sample(**sampling, compute_convergence_checks=False)
        selection, models = bnp.summarize_selection(idata), bnp.top_models(idata, top=3)
        coefficients = bnp.draw_coefficients(idata, random_seed=1)
        predictions = bnp.predict_regression(idata, new, random_seed=1)
    fits["spike and slab"] = summarize(coefficients["beta"], predictions)

    errors = pd.Series(
        {name: np.sqrt(np.mean((np.asarray(fit[1]) - truth) ** 2)) for name, fit in fits.items()}
    )
    print(selection.round(3), models.round(3), sep="\n\n")
    print(f"\nRoot mean squared error on {len(new)} held-out rows\n{errors.round(1).to_string()}")
    figures = {
        "regression_coefficients": plot_coefficients(fits, X.columns),
        "regression_inclusion": bnp.plot_inclusion(selection),
    }
    if options.figures is None:
        plt.show()
    else:
        options.figures.mkdir(parents=True, exist_ok=True)
        for name, ax in figures.items():
            ax.figure.savefig(options.figures / f"{name}.png", dpi=100)
    return selection, errors


if __name__ == "__main__":
    main()
