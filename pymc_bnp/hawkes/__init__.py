"""The discrete-time network Hawkes process: data, kernels, model and variational fit."""
