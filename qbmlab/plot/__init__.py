"""Results in, plotly figures out."""

from qbmlab.plot.anneals import levels, populations
from qbmlab.plot.charts import beside, curves, images, matrix
from qbmlab.plot.distributions import distribution, energy_levels
from qbmlab.plot.graphs import network

__all__ = ["beside", "curves", "distribution", "energy_levels", "images", "levels", "matrix", "network", "populations"]
