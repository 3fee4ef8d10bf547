"""Circuits that prepare Gibbs states: their description, fast simulation and training."""
