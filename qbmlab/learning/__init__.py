"""Quantum Boltzmann machines: data, gradients, training and the estimators."""
