"""Handwritten digits as sums of shared strokes, under an Indian buffet process.

Data: Alpaydin and Kaynak (1998), UCI Machine Learning Repository, as shipped with scikit-learn.
"""

import argparse

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from sklearn.datasets import load_digits

import pymc_bnp as bnp

SHOWN = 10


def build(images, columns):
    coords = {"image": range(len(images)), "feature": range(columns), "pixel": range(64)}
    with pm.Model(coords=coords) as model:
        Z = bnp.IBP("Z", alpha=3, dims=("image", "feature"))
        A = pm.Normal("A", 0, 0.25, dims=("feature", "pixel"))
        sigma = pm.HalfNormal("sigma", 0.5)
        pm.Normal("Y", Z @ A, sigma, observed=images, dims=("image", "pixel"))
        pm.Deterministic("features_used", Z.any(axis=0).sum())
        pm.Deterministic("features_per_image", Z.sum(axis=1).mean())
    return model


def draw_picture(images, posterior, path):
    # Chains order their features differently, so the picture shows the end of one chain.
    recent = posterior.isel(chain=0, draw=slice(-50, None))
    Z, A = recent["Z"].values, recent["A"].values
    shares, features, fitted = Z.mean(axis=(0, 1)), A.mean(axis=0), (Z @ A).mean(axis=0)
    order = np.argsort(-shares)

    lines = -(-len(order) // SHOWN)
    figure = plt.figure(figsize=(9, 1.15 * lines + 2.6), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=[lines + 0.4, 2])
    top.suptitle(
        "Features, with the share of images that have each (red adds ink, blue removes it)"
    )
    for axes, feature in zip(top.subplots(lines, SHOWN).flat, order, strict=False):
        axes.imshow(features[feature].reshape(8, 8), cmap="RdBu_r", vmin=-1, vmax=1)
        axes.set_title(f"{shares[feature]:.0%}", fontsize=9)
    bottom.suptitle("Images, and below them their reconstructions")
    for line, pictures in zip(bottom.subplots(2, SHOWN), (images, fitted), strict=True):
        for axes, picture in zip(line, pictures, strict=False):
            axes.imshow(picture.reshape(8, 8), cmap="gray_r", vmin=0, vmax=1)
    for axes in figure.axes:
        axes.set(xticks=[], yticks=[], frame_on=bool(axes.images))
    figure.savefig(path, dpi=100)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=600)
    parser.add_argument("--columns", type=int, default=20)
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--figure", default="digits.png")
    options = parser.parse_args(arguments)

    images = load_digits().data[: options.images] / 16
    with build(images, options.columns) as model:
        print(bnp.explain([model["Z"]]).to_string())
        idata = pm.sample(
            options.draws,
            tune=options.draws,
            chains=2,
            cores=2,
            step=bnp.HammingBall([model["Z"]]),
            random_seed=1,
            # R-hat of each bit would be slow, and means nothing when labels differ by chain.
            compute_convergence_checks=False,
        )
    print(az.summary(idata, var_names=["sigma", "features_per_image"]))
    used = idata.posterior["features_used"]
    print(f"Features used: {used.mean():.1f} of {options.columns}.")
    if (used == options.columns).any():
        print("The columns are full: the digits support more features than this fit allows.")
    draw_picture(images, idata.posterior, options.figure)
    print(f"Saved {options.figure}")
    return idata


if __name__ == "__main__":
    main()
