"""Markov networks: exact and sampled inference, learning, and files."""
