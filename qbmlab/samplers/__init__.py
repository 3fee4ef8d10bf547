"""The dimod samplers, each a thin adapter over an engine."""
