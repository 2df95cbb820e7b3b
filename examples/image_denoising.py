"""Recover a black and white picture from noise, learning the noise and the Ising coupling too."""

import argparse

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_bnp as bnp


def picture(side):
    x, y = np.meshgrid(*[np.linspace(-1, 1, side)] * 2)
    ring = abs(np.hypot(x + 0.25, y + 0.2) - 0.45) < 0.16
    return (ring | ((x > 0.3) & (x < 0.85) & (y > 0.3) & (y < 0.85))).astype(int)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=48)
    parser.add_argument("--draws", type=int, default=400)
    parser.add_argument("--chains", type=int, default=2)
    parser.add_argument("--figure", default="image_denoising.png")
    options = parser.parse_args(arguments)

    truth = picture(options.side)
    noisy = np.random.default_rng(0).normal(truth, 0.6)
    with pm.Model():
        clean = bnp.Ising("clean", noisy.shape, coupling=pm.Uniform("coupling", 0, 1))
        pm.Normal("noisy", clean, pm.HalfNormal("sigma"), observed=noisy)
        idata = pm.sample(
            options.draws,
            tune=options.draws,
            chains=options.chains,
            cores=1,
            random_seed=1,
            discrete_gibbs={"sweeps": 5},
            # Most pixels never change, so only the parameters are worth checking.
            compute_convergence_checks=False,
        )
    print(az.summary(idata, var_names=["coupling", "sigma"]))

    chance = idata.posterior["clean"].mean(("chain", "draw")).to_numpy()
    before, after = (((image > 0.5) != truth).mean() for image in (noisy, chance))
    print(f"Wrong pixels: {before:.1%} by thresholding, {after:.1%} by the posterior")
    figure, axes = plt.subplots(1, 3, figsize=(7.5, 2.8), layout="constrained")
    panels = {"Truth": truth, "Data": noisy, "Posterior probability": chance}
    for ax, (title, image) in zip(axes, panels.items(), strict=True):
        ax.imshow(image, cmap="gray_r")
        ax.set(title=title, xticks=[], yticks=[])
    figure.savefig(options.figure, dpi=90)
    return before, after


if __name__ == "__main__":
    main()
