"""Live controls wired to figures, for Jupyter."""

from qbmlab.panels.controls import Panel
from qbmlab.panels.gibbs_view import gibbs

__all__ = ["Panel", "gibbs"]
