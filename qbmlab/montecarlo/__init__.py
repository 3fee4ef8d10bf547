"""Compiled Monte Carlo engines. They work on arrays and know nothing of labels."""
