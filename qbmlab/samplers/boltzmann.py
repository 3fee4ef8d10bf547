"""Samples of the Gibbs state itself."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import dimod
import numpy as np

from qbmlab.core import checks
from qbmlab.core.estimate import Estimate
from qbmlab.core.logs import draw
from qbmlab.core.model import Terms, read_gamma, read_model
from qbmlab.core.runtime import generator, stream_key
from qbmlab.exact import elimination
from qbmlab.exact.basis import MOST_QUBITS, spins_of
from qbmlab.exact.factors import FREE, from_ising
from qbmlab.exact.hamiltonian import Hamiltonian
from qbmlab.montecarlo.equilibrium import sample_equilibrium
from qbmlab.samplers.base import Sampler, count_reads, to_sampleset

_QUICKEST_ENUMERATED, _CHEAP_TO_ENUMERATE, _CHEAP_TO_ELIMINATE = 15, 20, 2.0**26


class BoltzmannSampler(Sampler):
    """Measurements of ρ = e^(−βH) / Z in the Z basis, where H = E(Z) − Σ Γᵢ Xᵢ."""

    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        *,
        beta: float = 1.0,
        gamma: float | Mapping[Hashable, float] = 0.0,
        num_reads: int = 1,
        method: str = "auto",
        max_sweeps: int | None = None,
        seed: int | None = None,
    ) -> dimod.SampleSet:
        """Draw `num_reads` equilibrium samples.

        Args:
            beta: The inverse temperature.
            gamma: The transverse field: a number, or a mapping in which a variable left out has none.
            method: "exact", "monte_carlo", or "auto" for exact where enumeration or elimination is cheap.
                Monte Carlo, by world lines if Γ > 0, tunes its
                own ladder of temperatures and runs until its checks pass.
            max_sweeps: When Monte Carlo gives up, in sweeps of one chain summed over its replicas.
                The default is about a minute's work.

        `info` holds `method` and `mean_energy`, the samples' mean classical energy with its `.error`.
        Monte Carlo adds `r_hat`, `autocorrelation_time`, `ladder` and more: see docs/interface.md.

        Raises:
            ConvergenceError: The chains did not reach equilibrium.
            TooLargeError: The model is beyond the method.
        """
        model, rng = read_model(bqm), generator(seed)
        beta, fields = checks.number("beta", beta, minimum=0), read_gamma(gamma, model.variables)
        num_reads, size = count_reads(num_reads, model), len(model.variables)
        checks.choice("method", method, ("auto", "exact", "monte_carlo"))
        max_sweeps = None if max_sweeps is None else checks.integer("max_sweeps", max_sweeps)
        info: dict[str, Any] = {"beta": beta, "gamma": gamma}
        spins = (
            _exact(model.ising, beta, fields, num_reads, rng, method) if method != "monte_carlo" or not size else None
        )
        if spins is None:
            spins, diagnostics = sample_equilibrium(model.ising, beta, fields, num_reads, rng, max_sweeps)
            return to_sampleset(model, spins, info | {"method": "monte_carlo"} | diagnostics)
        sampleset = to_sampleset(model, spins, info)
        sampleset.info.update(method="exact", mean_energy=_independent_mean(sampleset.record.energy))
        return sampleset


def _exact(
    ising: Terms, beta: float, fields: np.ndarray, count: int, rng: np.random.Generator, method: str
) -> np.ndarray | None:
    """Independent samples by enumeration or elimination; None if that is optional and would be slow."""
    size, fields = len(fields), fields * (beta > 0)
    if fields.any() and size > MOST_QUBITS and method == "auto":
        return None
    if not fields.any() and size > _QUICKEST_ENUMERATED and (plan := _narrow_plan(ising, beta, count, method)):
        return 2 * plan[0].sample(plan[1], np.full(size, FREE), count, stream_key(rng)).view(np.int8) - 1
    if fields.any() or size <= _CHEAP_TO_ENUMERATE:
        return spins_of(draw(Hamiltonian.of(ising, fields).basis_logs(beta), count, rng), size)
    return None


def _narrow_plan(ising: Terms, beta: float, count: int, method: str) -> tuple[elimination.Plan, np.ndarray] | None:
    """A plan of elimination and its tables, unless enumeration or an allowed Monte Carlo would be quicker."""
    size = len(ising.linear)
    optional, most = method == "auto" or size <= _CHEAP_TO_ENUMERATE, _CHEAP_TO_ELIMINATE
    if size <= _CHEAP_TO_ENUMERATE:
        most = 2**size - 8 * count * size  # a draw costs more by elimination
    # A graph has at least edges / vertices for its treewidth.
    if optional and (most < 1 or len(ising.quadratic) > size * math.log2(most)):
        return None
    factors, most = from_ising(ising._replace(offset=0.0), beta), most if optional else elimination.MOST_ENTRIES
    try:
        plan = elimination.plan(
            factors, np.full(size, FREE), instead="use method='monte_carlo'", most_entries=most, strict=optional
        )
    except checks.TooLargeError:
        if not optional:
            raise
        return None
    return plan, factors.logs


def _independent_mean(values: np.ndarray) -> Estimate:
    return Estimate(values.mean(), values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else math.inf)
