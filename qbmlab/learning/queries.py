"""Questions to a trained machine, answered exactly where that is quick and by annealed sampling otherwise."""

import contextlib
from collections.abc import Hashable

import numpy as np

from qbmlab.core.distribution import Distribution, from_counts
from qbmlab.core.logs import draw, log_sum
from qbmlab.core.model import to_bqm
from qbmlab.core.rows import States
from qbmlab.core.samples import read_samples
from qbmlab.exact.basis import spins_of, to_distribution
from qbmlab.learning.annealed import LEAST_CHAINS, Annealer
from qbmlab.learning.data import distinct
from qbmlab.learning.exact import RoundingError
from qbmlab.learning.gradients import exact_table
from qbmlab.learning.leaves import has_only_leaves, leaf_traces
from qbmlab.learning.machine import Machine
from qbmlab.samplers.boltzmann import BoltzmannSampler


class Queries:
    """Rows are visible spins, with 0 for missing."""

    def __init__(self, machine: Machine, engine: str) -> None:
        self.machine, self.table = machine, exact_table(machine, engine)

    def log_traces(self, spins: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """ln Tr[Λ e^(−H)] and its error for each distinct row, and which of those each row is."""
        rows, outcome = distinct(spins)
        if self.table is not None:
            with contextlib.suppress(RoundingError):
                return self.table.project(rows)[0], np.zeros(len(rows)), outcome
        (traces, errors), closed = np.zeros((2, len(rows))), rows.all(axis=1) & has_only_leaves(self.machine)
        if closed.any():
            traces[closed] = leaf_traces(self.machine, rows[closed])
        if (left := ~closed).any():
            annealer, chains = Annealer(self.machine, rng), max(LEAST_CHAINS, 512 // int(left.sum()))
            traces[left], errors[left] = annealer.log_traces(rows[left], chains, annealer.steps_for(rows[left], 0.4))
        return traces, errors, outcome

    def log_z(self, rng: np.random.Generator) -> tuple[float, float]:
        if self.table is not None:
            return self.table.log_z, 0.0
        traces, errors, _ = self.log_traces(np.zeros((1, self.machine.visible), np.int8), rng)
        return float(traces[0]), float(errors[0])

    def mean_spins(self, spins: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each visible's mean, given the values in its row."""
        rows, outcome = distinct(spins)
        if self.table is not None:
            with contextlib.suppress(RoundingError):
                return self.table.project(rows)[1][outcome]
        annealer = Annealer(self.machine, rng)
        chains, steps = max(2 * LEAST_CHAINS, 512 // len(rows)), annealer.steps_for(rows, 1.0)
        means = [batch.average(batch.readings.zero_time)[0] for batch in annealer.batches(rows, chains, steps, 32)]
        return np.concatenate(means)[outcome, : rows.shape[1]]

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        machine = self.machine
        if self.table is not None:
            spins = spins_of(draw(self.table.logs - self.table.log_z, count, rng), len(self.table.core))
            return spins[:, np.argsort(self.table.core)[: machine.visible]]
        gamma: dict[Hashable, float] = dict(enumerate(machine.gamma.tolist()))
        found = BoltzmannSampler().sample(
            to_bqm(machine.ising), gamma=gamma, num_reads=count, seed=int(rng.integers(2**63))
        )
        return read_samples(found, range(machine.visible)).spins

    def conditional(
        self, asked: list[int], states: States, row: np.ndarray, num_reads: int, rng: np.random.Generator
    ) -> Distribution:
        """P(the visibles numbered `asked`, whose `states` these are | the values in `row`)."""
        if self.table is not None and len(asked) <= 20:
            settings = spins_of(np.arange(2 ** len(asked)), len(asked))
            rows = np.repeat(row[None], len(settings), axis=0)
            rows[:, asked] = settings
            possible = (settings * row[asked] >= 0).all(axis=1)
            with contextlib.suppress(RoundingError):
                self.table.project(row[None])  # only the evidence need be resolvable, not each outcome
                logs = np.full(len(rows), -np.inf)
                logs[possible] = self.table.project(rows[possible], np.zeros(np.count_nonzero(possible)))[0]
                return to_distribution(logs - log_sum(logs), states)
        annealer = Annealer(self.machine, rng)
        (batch,) = annealer.batches(row[None], num_reads, annealer.steps_for(row[None], 0.5))
        # Scaled to the effective number of samples, from which the errors follow.
        counts = np.maximum(batch.shares / (batch.shares @ batch.shares), 1e-300)
        return from_counts(states, (batch.spins[:, asked] > 0).view(np.uint8), counts)
