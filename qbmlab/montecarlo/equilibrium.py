"""Equilibrium samples by Monte Carlo, with the checks that decide how long to run.

Thirty-two independent chains start half at random and half in annealed states. Each round records 64
draws from each, and the spacing between draws doubles until the draws look nearly independent: the
halves of all chains must agree on every spin and on the energy. Only then are samples taken, further apart.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import erfinv

from qbmlab.core.checks import ConvergenceError
from qbmlab.core.estimate import mean_over_chains, r_hat, slowest_time
from qbmlab.core.model import Terms
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import stream_key
from qbmlab.montecarlo.anneal import Plan, anneal, flip_range, geometric
from qbmlab.montecarlo.chains import LineChains, SpinChains
from qbmlab.montecarlo.couplings import energies, lay_out
from qbmlab.montecarlo.spins import random_spins
from qbmlab.montecarlo.swaps import Record

CHAINS, ROUND = 32, 64
SETTLED = 3.0  # the longest autocorrelation time, in draws, that a round may show
MOST_RUNGS = 512
DEFAULT_NANOSECONDS = 1e11  # of estimated work, so that giving up does not depend on the machine


class Draws(NamedTuple):
    spins: np.ndarray
    diagnostics: dict[str, Any]


class _Run:
    """The chains on one ladder, and how far apart their draws need to be."""

    def __init__(
        self, ising: Terms, chains: SpinChains | LineChains, ladder: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.ising, self.chains, self.ladder, self.rng = ising, chains, ladder, rng
        chains.keep(np.zeros(len(ladder), int))
        self.spacing, self.sweeps, self.work = 1, 0, 0
        self.time = math.inf  # in draws, as last measured
        self.length = ROUND // 2  # of the half-chains that it was measured on
        self.descents = 0
        # Without fields s and −s are equally likely, so chains need agree only up to that flip.
        self.anchor = None if ising.linear.any() else int(ising.largest_fields().argmax())

    @property
    def next_work(self) -> int:
        return self.work + ROUND * self.spacing * len(self.ladder)

    def advance(self, num_draws: int, progress: Progress) -> Record:
        self.sweeps += num_draws * self.spacing
        self.work += num_draws * self.spacing * len(self.ladder)
        return self.chains.run(self.ladder, num_draws, self.spacing, stream_key(self.rng), progress)

    def tune(self, record: Record) -> bool:
        """Respace the ladder if its swaps fail too often or it has rungs to spare. Says whether it did."""
        attempts = CHAINS * record.draws.shape[1] * self.spacing / 2
        refused = record.rejections.sum(axis=0) / attempts
        # For Gaussian energies a swap fails with probability erf(distance), and distances add.
        reached = np.concatenate([[0], np.cumsum(erfinv(np.clip(refused, 1e-6, 0.98)))])
        rungs = min(2 + int(reached[-1] / 0.4), MOST_RUNGS)
        if len(self.ladder) == 1 or (refused.max() < 0.65 and len(self.ladder) < 1.5 * rungs + 2):
            return False
        place = np.interp(np.linspace(0, reached[-1], rungs), reached, np.arange(len(reached)))
        beta, unit = self.ladder[-1], self.chains.model.unit
        self.ladder = np.sinh(np.interp(place, np.arange(len(reached)), np.arcsinh(self.ladder * unit))) / unit
        self.ladder[-1] = beta
        self.chains.keep(np.rint(place).astype(int))
        return True

    def is_settled(self, record: Record) -> bool:
        _, count, size = record.draws.shape
        self.length = count // 2
        halves = record.draws[:, : 2 * self.length].reshape(2 * CHAINS, self.length, size)
        levels = energies(self.ising._replace(offset=0.0), halves.reshape(-1, size)) / self.chains.model.unit
        if self.anchor is not None:
            halves = halves * halves[:, :, self.anchor, None]
        up = (1 + halves.sum(axis=1, dtype=np.int32) / self.length) / 2
        self.time = slowest_time(up, levels.reshape(2 * CHAINS, -1))
        self.descents = int(record.descents.sum())
        return self.time <= SETTLED and (len(self.ladder) == 1 or self.descents >= 2 * CHAINS)


def sample_equilibrium(
    ising: Terms, beta: float, gamma: np.ndarray, num_reads: int, rng: np.random.Generator, max_sweeps: int | None
) -> Draws:
    """Nearly independent draws from e^(−βH), or a ConvergenceError after `max_sweeps` of a chain's replicas."""
    hot, cold = flip_range(ising, 0.5, 0.01)
    starts = random_spins(rng, CHAINS, len(ising.linear))
    octaves = math.log2(beta) - math.log2(hot) if beta > hot else 0
    first_ladder = geometric(min(hot, beta), beta, 1 + min(math.ceil(octaves), 64)) if beta else np.empty(0)

    def new_run(ladder: np.ndarray) -> _Run:
        chains = LineChains(ising, beta, starts, gamma) if beta and gamma.any() else SpinChains(ising, beta, starts)
        return _Run(ising, chains, ladder, rng)

    with Progress("Equilibrating") as progress:
        quench = Plan(geometric(hot, min(cold, 1e4 * hot), 128), 128)
        anneal(lay_out(ising), starts[: CHAINS // 2], quench, stream_key(rng), progress)
        runs = [new_run(np.concatenate([[0.0], first_ladder]))]
        max_sweeps = max_sweeps or max(int(DEFAULT_NANOSECONDS / runs[0].chains.nanoseconds), 20_000)
        if _rungs_needed(ising, beta) > runs[0].chains.long_ladder:
            # A big model may mix well enough at its own temperature to make so long a ladder a waste.
            runs.insert(0, new_run(np.array([beta])))
        while True:
            run = min(runs, key=lambda run: run.next_work * (1 if len(run.ladder) == 1 else len(runs)))
            if sum(other.work for other in runs if other is not run) + run.next_work > max_sweeps:
                raise ConvergenceError(_failure(min(runs, key=lambda run: run.time), beta, max_sweeps))
            record = run.advance(ROUND, progress)
            if run.tune(record):
                run.spacing += run.spacing // 2 + (run.sweeps > 6 * ROUND)
            elif not run.is_settled(record):
                run.spacing *= 2
            elif draws := _collect(run, num_reads):
                return draws


def _rungs_needed(ising: Terms, beta: float) -> float:
    """About √(heat capacity): each spin adds (β × its field)², and at most one."""
    fields, couplings = (
        np.minimum(np.abs(terms), 1 / max(beta, 1e-300)) * beta for terms in (ising.linear, ising.quadratic)
    )
    return 1.5 * math.sqrt(np.minimum(fields**2 + ising.per_spin(couplings**2) / 2, 1).sum())


def _collect(run: _Run, num_reads: int) -> Draws | None:
    """The samples, unless this longer run shows that the chains had not settled after all."""
    time = run.time * run.spacing
    run.spacing = math.ceil(3 * max(run.time, 1) * run.spacing)
    each = -(-num_reads // CHAINS)
    with Progress("Sampling", CHAINS * each * run.spacing) as progress:
        record = run.advance(each, progress)
    if each >= ROUND and not run.is_settled(record):
        return None
    spins = record.draws.transpose(1, 0, 2).reshape(CHAINS * each, -1)[:num_reads]
    if run.anchor is not None:
        spins = spins * random_spins(run.rng, num_reads, 1)
    return Draws(
        spins,
        {
            "mean_energy": mean_over_chains(energies(run.ising, spins), np.arange(num_reads) % CHAINS),
            "r_hat": r_hat(run.time, run.length),
            "autocorrelation_time": time,
            "sweeps_between_reads": run.spacing,
            "num_sweeps": run.sweeps,
            "num_chains": CHAINS,
            "ladder": run.ladder.tolist(),
            "round_trips": run.descents if len(run.ladder) > 1 else 0,
        },
    )


def _failure(run: _Run, beta: float, max_sweeps: int) -> str:
    if run.time == math.inf:
        seen = "no round of checks was completed"
    elif run.time > SETTLED:
        seen = f"the chains still disagree (R-hat {r_hat(run.time, run.length):.3g})"
    else:
        seen = f"only {run.descents} replicas crossed the ladder of temperatures"
    return (
        f"Monte Carlo did not reach equilibrium at beta={beta:g} within max_sweeps={max_sweeps}: {seen}. "
        "Raise max_sweeps or lower beta; for low energies alone, use ParallelTemperingSampler"
    )
