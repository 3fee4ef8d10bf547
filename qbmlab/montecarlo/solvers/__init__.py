"""Heuristics that look for low energies, and make no claim to equilibrium."""
