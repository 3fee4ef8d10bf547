"""Tempered chains that keep their state from one run to the next: of spins, or of world lines."""

import numpy as np

from qbmlab.core.lanes import kernel
from qbmlab.core.model import Terms
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import DONE, STOP, hashed, run_blocks
from qbmlab.montecarlo.clusters import tight_clusters
from qbmlab.montecarlo.couplings import Couplings, lay_out
from qbmlab.montecarlo.spins import in_model_units
from qbmlab.montecarlo.swaps import Ladders, Record, line_up, new_ladders, new_record, swap
from qbmlab.montecarlo.tempering import temper
from qbmlab.montecarlo.worldlines import (
    Cutter,
    Lines,
    line_nanoseconds,
    new_cutter,
    restart,
    straight_lines,
    sweep_lines,
)


class SpinChains:
    """Each chain starts with one replica, at its row of `starts`."""

    long_ladder = 32  # rungs beyond which no tempering at all is worth trying too

    def __init__(self, ising: Terms, beta: float, starts: np.ndarray) -> None:
        self.model = lay_out(ising, exact_to_beta=beta)
        self.clusters, self.states = tight_clusters(ising, self.model, beta), starts[:, None]
        self.nanoseconds = len(starts) / 16 * (self.model.sweep_nanoseconds + self.clusters.nanoseconds)

    def keep(self, rungs: np.ndarray) -> None:
        """Rebuild each ladder from the replicas now on these rungs."""
        self.states = self.states.take(rungs, axis=1)

    def run(self, ladder: np.ndarray, count: int, spacing: int, key: np.uint64, progress: Progress) -> Record:
        return temper(self.model, self.clusters, self.states, ladder, count, spacing, key, progress, search=False)


class LineChains:
    """The ladder scales the classical energy alone, so its hot end is free qubits in their transverse fields."""

    long_ladder = 4

    def __init__(self, ising: Terms, beta: float, starts: np.ndarray, gamma: np.ndarray) -> None:
        self.model, self.rates, self.count = lay_out(ising, for_lines=True), beta * np.abs(gamma), len(starts)
        self.lines = straight_lines(ising, self.model, starts, self.rates.max())
        self.nanoseconds = self.count * line_nanoseconds(self.model, self.rates)

    def keep(self, rungs: np.ndarray) -> None:
        self.lines = self.lines.take(np.arange(len(self.lines.starts)).reshape(self.count, -1)[:, rungs].ravel())

    def run(self, ladder: np.ndarray, count: int, spacing: int, key: np.uint64, progress: Progress) -> Record:
        rungs, size = len(ladder), len(self.rates)
        record, holders = new_record(self.count, count, size, rungs), np.empty((self.count, rungs), np.int64)
        ladder, free = in_model_units(self.model, ladder), np.zeros(size, bool)

        def task(first: int, last: int, signal: np.ndarray) -> None:
            for chain in range(first, last):
                own = Lines(*(part[chain * rungs : (chain + 1) * rungs] for part in self.lines))
                ladders, betas = new_ladders(1, rungs), np.empty(rungs)
                _temper_lines(
                    self.model,
                    self.rates,
                    free,
                    own,
                    ladder,
                    betas,
                    ladders,
                    spacing,
                    key,
                    chain,
                    new_cutter(own),
                    record,
                    signal,
                )
                holders[chain] = chain * rungs + ladders.holders[0]

        run_blocks(task, self.count, rungs * count * spacing * self.nanoseconds, progress)
        self.lines = self.lines.take(holders.ravel())
        return record


@kernel
def _temper_lines(
    model: Couplings,
    rates: np.ndarray,
    free: np.ndarray,
    lines: Lines,
    ladder: np.ndarray,
    betas: np.ndarray,
    ladders: Ladders,
    spacing: int,
    key: np.uint64,
    chain: int,
    cutter: Cutter,
    record: Record,
    signal: np.ndarray,
) -> None:
    restart(cutter, hashed(key, 2 * chain))
    line_up(ladders, ladder, betas, hashed(key, 2 * chain + 1))
    for draw in range(record.draws.shape[1]):
        for done in range(draw * spacing, (draw + 1) * spacing):
            for copy in range(len(ladder)):
                if signal[STOP]:
                    return
                sweep_lines(model, rates, lines, copy, betas[copy], 1.0, free, cutter)
            swap(ladders, ladder, betas, lines.energies, done & 1, record, chain, 1)
            signal[DONE] += 1
        for site in range(len(rates)):
            record.draws[chain, draw, site] = lines.starts[ladders.holders[0, -1], site]
