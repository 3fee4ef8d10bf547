"""Traces and averages of a machine of any size, by annealed importance sampling of world lines.

Each chain starts among free qubits in their transverse fields, whose trace is known, and the classical
energy is turned on step by step. The weights correct for whatever the chains fail to equilibrate.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qbmlab.core.checks import ConvergenceError
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import stream_key
from qbmlab.montecarlo.couplings import lay_out
from qbmlab.montecarlo.importance import Readings, follow
from qbmlab.montecarlo.moves.spins import random_spins
from qbmlab.montecarlo.moves.worldlines import sweep_cost
from qbmlab.montecarlo.populations.base import Path
from qbmlab.montecarlo.populations.lines import ising_population
from qbmlab.thermal.machine import Machine

LEAST_CHAINS = 8
_SETTLING = 16  # sweeps among the free qubits; each halves what is left of the straight start
_MOST_PILOT_OPERATIONS, _CHUNK = 1.2e11, 4_000_000


class Batch(NamedTuple):
    """The chains of some consecutive rows."""

    rows: slice
    starts: np.ndarray  # each row's first chain
    owner: np.ndarray  # each chain's row, counted within the batch
    shares: np.ndarray  # importance weights, summing to one within a row
    log_traces: np.ndarray
    errors: np.ndarray
    readings: Readings
    spins: np.ndarray  # the last state at t = 0

    def average(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's weighted mean of a (chains, k) array, and its variance."""
        means = np.add.reduceat(self.shares[:, None] * values, self.starts)
        spread = np.add.reduceat((self.shares[:, None] * (values - means[self.owner])) ** 2, self.starts)
        return means, spread / np.maximum(1 - np.add.reduceat(self.shares**2, self.starts), 1e-3)[:, None]


class ImportanceSampler:
    def __init__(self, machine: Machine, rng: np.random.Generator) -> None:
        self.machine, self.rng, self.gamma = machine, rng, np.abs(machine.gamma)
        self.model = lay_out(machine.ising, for_lines=True)

    def steps_for(self, rows: np.ndarray, variance: float) -> int:
        """How many steps bring the variance of a chain's log-weight down to `variance`."""
        pilot = rows[np.linspace(0, len(rows) - 1, 8).astype(int)]
        steps = 16
        with Progress("Choosing an annealing schedule") as progress:
            while 64 * steps * sweep_cost(self.model, self.gamma) < _MOST_PILOT_OPERATIONS:
                weights = self._run(np.repeat(pilot, 8, axis=0), steps, 0, progress)[0].log_weights
                found = weights.reshape(8, 8).var(axis=1, ddof=1).mean()
                if found <= 4 * variance:
                    return max(math.ceil(steps * found / variance), 16)
                steps *= 4
        raise ConvergenceError("annealed importance sampling cannot follow this model: its parameters are too large")

    def batches(self, rows: np.ndarray, chains: np.ndarray | int, steps: int, measured: int = 0) -> Iterator[Batch]:
        """Run `chains` for each of the visible `rows`, pinned where they are not 0."""
        counts = np.broadcast_to(chains, len(rows))
        width = len(self.machine.vector) if measured else 16 * self.machine.size
        group = (np.cumsum(counts) - counts) * width // _CHUNK
        edges = np.append(np.unique(group, return_index=True)[1], len(rows))
        with Progress("Annealed importance sampling", int(counts.sum()) * (_SETTLING + steps + measured)) as progress:
            for part in map(slice, edges[:-1], edges[1:]):
                own = counts[part]
                starts, owner = np.cumsum(own) - own, np.repeat(np.arange(len(own)), own)
                readings, spins = self._run(rows[part][owner], steps, measured, progress)
                top = np.maximum.reduceat(readings.log_weights, starts)
                weights = np.exp(readings.log_weights - top[owner])
                totals = np.add.reduceat(weights, starts)
                shares = weights / totals[owner]
                variances = np.maximum(own * np.add.reduceat(shares**2, starts) - 1, 0) / (own - 1)
                at_start = np.logaddexp(self.gamma, -self.gamma).sum() - math.log(2) * (rows[part] != 0).sum(axis=1)
                # The logarithm of a mean is too low by half its variance.
                log_traces = at_start + top + np.log(totals / own) + variances / 2
                yield Batch(part, starts, owner, shares, log_traces, np.sqrt(variances), readings, spins)

    def log_traces(self, rows: np.ndarray, chains: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """ln Tr[Λ e^(−H)] for each row, and its standard error."""
        parts = [(batch.log_traces, batch.errors) for batch in self.batches(rows, chains, steps)]
        return np.concatenate([traces for traces, _ in parts]), np.concatenate([errors for _, errors in parts])

    def _run(self, rows: np.ndarray, steps: int, measured: int, progress: Progress) -> tuple[Readings, np.ndarray]:
        pins = self.machine.padded(rows)
        population = ising_population(self.machine.ising, self.gamma, random_spins(self.rng, *pins.shape), 1.0, pins)
        betas = np.concatenate([np.zeros(_SETTLING), np.arange(1, steps + 1) / steps, np.ones(measured)])
        path = Path(betas, np.ones(len(betas)))
        readings = follow(population, path, stream_key(self.rng), progress, measured=measured, weighed=True)
        return readings, population.states


def mean_derivatives(
    machine: Machine, spins: np.ndarray, kinks: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """⟨∂H⟩ along imaginary time, from (chains, looks, qubits) spins: for each chain, or summed with `weights`."""
    rows, cols = machine.ising.rows, machine.ising.cols
    values = spins.astype(np.float32)
    tunnelling = -np.divide(kinks, machine.gamma, out=np.zeros(kinks.shape), where=machine.gamma != 0)
    dense = len(rows) > machine.size**2 / 30
    if weights is not None and dense:
        flat = values.reshape(-1, machine.size)
        pairs = ((flat.T * np.repeat(weights / spins.shape[1], spins.shape[1]).astype(np.float32)) @ flat)[rows, cols]
        return np.concatenate([weights @ values.mean(axis=1), pairs, weights @ tunnelling])
    pairs = (values.mT @ values)[:, rows, cols] if dense else (spins[:, :, rows] * spins[:, :, cols]).sum(axis=1)
    each = np.concatenate([values.mean(axis=1), pairs / spins.shape[1], tunnelling], axis=1)
    return each if weights is None else weights @ each


def weighted_sums(
    machine: Machine, rows: np.ndarray, weights: np.ndarray, num_reads: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Σ weight × (−ln Tr[Λ e^(−H)], then its gradient) over the rows, and the variances."""
    annealer = ImportanceSampler(machine, rng)
    chains = np.maximum(np.ceil(weights * num_reads).astype(int), LEAST_CHAINS)
    # Weights normalised among few chains are biased unless they are nearly equal.
    steps = annealer.steps_for(rows, 0.5 if weights @ (1 / chains) < 0.01 else 0.1)
    totals, variances = np.zeros((2, 1 + len(machine.vector)))
    for batch in annealer.batches(rows, chains, steps, measured=min(max(steps // 2, 16), 64)):
        means, spreads = batch.average(mean_derivatives(machine, batch.readings.spins, batch.readings.kinks))
        totals += weights[batch.rows] @ np.c_[-batch.log_traces, means]
        variances += weights[batch.rows] ** 2 @ np.c_[batch.errors**2, spreads]
    return totals, variances
