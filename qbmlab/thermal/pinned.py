"""Traces and averages of a machine with some qubits pinned: exact where the rule allows, and else by annealing."""

import contextlib

import numpy as np

from qbmlab.core.distribution import Distribution, from_counts
from qbmlab.core.logs import draw, log_sum
from qbmlab.core.progress import QUIET_SECONDS, Progress
from qbmlab.core.rows import States
from qbmlab.exact.basis import spins_of, to_distribution
from qbmlab.thermal import rule
from qbmlab.thermal.leaves import has_only_leaves, leaf_traces
from qbmlab.thermal.machine import Machine, distinct
from qbmlab.thermal.sampling import draw_spins
from qbmlab.thermal.table import Roles, RoundingError, Table
from qbmlab.thermal.traces import LEAST_CHAINS, ImportanceSampler


def exact_table(machine: Machine, engine: str) -> Table | None:
    """The exact engine's table, if it was asked for or the rule allows it."""
    entries = Roles.of(machine).entries
    if engine == "worldlines" or (engine == "auto" and entries > rule.ONCE):
        return None
    with Progress("Diagonalising") as progress:
        progress.expect(QUIET_SECONDS * (entries > rule.EACH_STEP))
        return Table(machine)


class PinnedTraces:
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
            annealer, chains = ImportanceSampler(self.machine, rng), max(LEAST_CHAINS, 512 // int(left.sum()))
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
        annealer = ImportanceSampler(self.machine, rng)
        chains, steps = max(2 * LEAST_CHAINS, 512 // len(rows)), annealer.steps_for(rows, 1.0)
        means = [
            batch.average(batch.readings.at_zero.mean(axis=1))[0] for batch in annealer.batches(rows, chains, steps, 32)
        ]
        return np.concatenate(means)[outcome, : rows.shape[1]]

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        machine = self.machine
        if self.table is not None:
            spins = spins_of(draw(self.table.logs - self.table.log_z, count, rng), len(self.table.core))
            return spins[:, np.argsort(self.table.core)[: machine.visible]]
        return draw_spins(machine.ising, 1.0, machine.gamma, count, rng).states[:, : machine.visible]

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
        annealer = ImportanceSampler(self.machine, rng)
        (batch,) = annealer.batches(row[None], num_reads, annealer.steps_for(row[None], 0.5))
        # Scaled to the effective number of samples, from which the errors follow.
        counts = np.maximum(batch.shares / (batch.shares @ batch.shares), 1e-300)
        return from_counts(states, (batch.spins[:, asked] > 0).view(np.uint8), counts)
