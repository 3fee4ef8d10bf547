"""Results in, plotly figures out."""

from qbmlab.plot.charts import beside, curves, matrix
from qbmlab.plot.distributions import distribution, energy_levels

__all__ = ["beside", "curves", "distribution", "energy_levels", "matrix"]
