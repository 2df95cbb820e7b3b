"""The arithmetic of latent feature models, on plain arrays."""
