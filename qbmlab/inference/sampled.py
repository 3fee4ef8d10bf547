"""Samples of a network under evidence, as rows of state numbers and their counts."""

from typing import Any

import dimod
import numpy as np

from qbmlab.core import checks
from qbmlab.core.model import to_bqm
from qbmlab.exact.elimination import code_type
from qbmlab.exact.factors import FREE, Factors, NotIsingError, to_ising
from qbmlab.montecarlo.blocks import sample_factors
from qbmlab.samplers.boltzmann import BoltzmannSampler
from qbmlab.samplers.temperature import Thermostat


def with_forced_states(factors: Factors, observed: np.ndarray) -> np.ndarray:
    """The evidence with one-state variables added to it, unless a factor on those alone rules it out."""
    observed = np.where(factors.sizes == 1, 0, observed)
    if factors.observed_zeros(observed).any():
        raise checks.ImpossibleEvidenceError
    return observed


def by_gibbs(
    factors: Factors, observed: np.ndarray, count: int, options: Any, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    options = checks.mapping("sampler_options", options or {})
    for name in options.keys() - {"max_sweeps"}:
        raise TypeError(f"sampler_options has {name!r}, but method='gibbs' takes only 'max_sweeps'")
    try:
        bqm = to_bqm(to_ising(factors, observed))
    except NotIsingError:
        most = None if options.get("max_sweeps") is None else checks.integer("max_sweeps", options["max_sweeps"])
        return sample_factors(factors, observed, count, rng, most), np.ones(count, int)
    # On an Ising model the vectorised heat bath is the same Gibbs move, many times faster and tempered.
    return by_sampler(bqm, factors, observed, count, BoltzmannSampler(), {"method": "monte_carlo", **options}, rng)


def by_sampler(
    bqm: dimod.BinaryQuadraticModel,
    factors: Factors,
    observed: np.ndarray,
    count: int,
    sampler: Any,
    options: Any,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """`bqm` is the network on its free variables, in their order."""
    thermostat, free = Thermostat(sampler, options, rng), observed == FREE
    spins, counts = thermostat.sample(bqm, count) if free.any() else (np.empty((1, 0)), np.array([count]))
    rows = np.empty((len(spins), len(observed)), code_type(factors.sizes))
    rows[:, ~free], rows[:, free] = observed[~free], spins > 0
    return rows, counts
