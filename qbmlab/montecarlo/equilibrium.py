"""Running chains until they have converged.

Thirty-two independent chains start far apart. Each round records 64 draws from each, and the spacing between draws
grows until the draws look nearly independent: the halves of all chains must agree on every variable, and on each rung's
energy and magnetisation. As the rounds grow, dearer remedies are added: cluster moves, a ladder, and swaps along it.
"""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from qbmlab.core import checks
from qbmlab.core.estimate import autocorrelation_time, r_hat
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import stream_key
from qbmlab.montecarlo import ladders
from qbmlab.montecarlo.populations.base import ABS_M, ENERGY, Path, Replicas
from qbmlab.montecarlo.populations.ising import IsingPopulation
from qbmlab.montecarlo.tempering import Record, Recording, temper
from qbmlab.montecarlo.valleys import Valleys

CHAINS, ROUND = 32, 64
SETTLED = 3.0  # the longest autocorrelation time, in draws, that a round may show
_PILOT_SWEEPS, _MOST_PILOTS = 6, 6  # to space a new ladder
# From these spacings on, each kind of cluster move gets this much time for each unit spent on single sites.
_SLOW, _FIRST_SHARE = 4, 0.25
_VERY_SLOW, _FULL_SHARE = 64, 2.0
# At this spacing and autocorrelation time, a population changes to its strongest sweeps.
_STUCK, _FAR_FROM_SETTLED = 256, 4 * SETTLED
_AMPLE_SEARCH = 2**27  # spin updates
_DEFAULT_OPERATIONS, _LEAST_DEFAULT_SWEEPS = 1e11, 50_000  # counted, so that giving up does not depend on the machine

Result = TypeVar("Result")


class Chains:
    """`CHAINS` chains at each of the ascending `targets` of β, from a population of that many walkers.

    Attributes:
        ladder: The β of each rung. It ends at the last target, and unless that is its only rung it starts at 0.
        spacing: Sweeps between draws.
        time: The longest autocorrelation time in the last round, in draws.
        frequencies: Of the population's events, in the last run that was checked.
        descents: Walkers that went from the hottest rung to the coldest in that round.
        settled_round: That round's record, if it passed and the chains had been warmed up before it.
        sweeps: Of each rung, so far.
        max_sweeps: When to give up, in sweeps of one chain summed over its rungs. `advice` ends that message.
    """

    def __init__(
        self, population: Replicas, targets: np.ndarray, rng: np.random.Generator, max_sweeps: int | None, advice: str
    ) -> None:
        self.population = population
        self.targets = targets
        self.ladder = targets[-1:]
        self.spacing = 1
        self.time = math.inf
        self.frequencies = np.empty(0)
        self.descents = 0
        self.settled_round: Record | None = None
        self.sweeps = 0
        self.rng = rng
        self._advice = advice
        self._walkers = np.arange(CHAINS)[:, None]
        self._work = 0
        self._warm_since = 0  # in sweeps
        self._is_settled = False
        self._is_eased = False
        self._needs_round_trips = False
        self._valleys = None
        if isinstance(population, IsingPopulation):
            self._valleys = Valleys(population, rng)
            self._valleys.seed(self._walkers)
        # Swaps can make chains look alike before they have mixed, unless they have only one valley to be in.
        self._has_one_valley = self._valleys is not None and self._valleys.is_single
        self._expected_rungs = population.thermodynamic_length(targets[-1])
        self._max_sweeps = max_sweeps

    @property
    def max_sweeps(self) -> int:
        # Chains with only one valley to be in are sure to get there, so each rung of a long ladder is given its time.
        sure_rungs = len(self.ladder) if self._has_one_valley else 0
        least = _LEAST_DEFAULT_SWEEPS * max(len(self.targets) // 20, sure_rungs // 4, 1)
        return self._max_sweeps or max(int(_DEFAULT_OPERATIONS / (CHAINS * self.population.cost)), least)

    @property
    def path(self) -> Path:
        return ladders.path_through(self.ladder, self.targets[0])

    @property
    def r_hat(self) -> float:
        return r_hat(self.time, ROUND // 2)

    @property
    def is_spent(self) -> bool:
        return self._work > self.max_sweeps

    def converged(self, collect: Callable[["Chains"], Result | None], *, from_zero: bool = False) -> Result:
        """Equilibrate, and `collect`. That returns None if its longer run shows that the chains had not settled.

        With `from_zero` the ladder starts at β = 0 whether or not mixing needs that.
        """
        is_cheap = self._expected_rungs <= self.population.short_ladder and not self._has_one_valley
        while True:
            with Progress("Equilibrating") as progress:
                if (from_zero or is_cheap) and self._lacks_ladder:
                    self._build_ladder(progress)
                if not self.sweeps:
                    self.run(Recording(1, ROUND // 4, states=False, observables=False), progress)
                while not self._is_settled:
                    self._round(progress)
            if (result := collect(self)) is not None:
                return result
            self._is_settled = False
            self.spacing *= 2

    def run(self, recording: Recording, progress: Progress) -> Record:
        self.sweeps += recording.num_draws * recording.spacing
        self._work += recording.num_draws * recording.spacing * len(self.ladder)
        recording = recording._replace(swaps=self._needs_round_trips or self._has_one_valley)
        return temper(self.population, self._walkers, self.path, recording, stream_key(self.rng), progress)

    def favour_energy(self) -> None:
        """Equilibrium holds under any valid moves, so a run that wants only energies may change to cheaper ones.

        `spacing` no longer holds after that, and `still_settled` only looks for valleys.
        """
        self.population.favour_energy()
        self._is_eased = True

    def still_settled(self, record: Record, spacing: int, progress: Progress) -> bool:
        """Whether a later run, of draws `spacing` apart, bears out the round that passed.

        The bar is lower, since there may be many such runs, and one would sooner or later fail by chance.
        """
        if record.states.shape[1] >= ROUND // 2 and not self._is_eased:
            time = self._longest_time(record) * min(spacing / self.spacing, 1)
            if time > 2 * SETTLED:
                self.time = time
                return False
        return not self._moved_to_deeper_valley(record, progress)

    @property
    def _lacks_ladder(self) -> bool:
        return len(self.ladder) == 1 and self.ladder[0] > 0

    def _round(self, progress: Progress) -> None:
        self._add_remedies(progress)
        if self._work + ROUND * self.spacing * len(self.ladder) > self.max_sweeps:
            raise checks.ConvergenceError(self._failure())
        is_warm = self.sweeps - self._warm_since >= ROUND * self.spacing // 4
        record = self.run(Recording(ROUND, self.spacing), progress)
        if self._respace(record):
            self.spacing = _even(1.25 * self.spacing)  # so that a ladder that keeps changing cannot hold the run up
            return
        self.time = self._longest_time(record)
        self.descents = int(record.descents.sum())
        if self.time > SETTLED:
            self.spacing = _even(self.spacing * np.clip(1.4 * self.time / SETTLED, 1.5, 4))
        elif self._needs_round_trips and self.descents < 2 * CHAINS:
            self.spacing *= 2
        else:
            self._is_settled = not self._moved_to_deeper_valley(record, progress)
            self.settled_round = record if is_warm else None

    def _longest_time(self, record: Record) -> float:
        """The autocorrelation time, in draws, of whatever the halves of the chains disagree on most."""
        length = record.states.shape[1] // 2
        states = record.states[:, : 2 * length].reshape(2 * CHAINS, length, -1)
        frequencies = self.population.frequencies(states)
        self.frequencies = pooled = frequencies.mean(axis=0)
        longest = autocorrelation_time(frequencies, pooled * (1 - pooled), length).max(initial=0)

        # Rounding alone can give one state energies that differ by this much, in units of the model.
        rounding = 1e-6 * math.sqrt(states.shape[2])
        for observable, unit in ((ENERGY, self.population.unit), (ABS_M, 1.0)):
            values = record.observables[:, : 2 * length, :, observable].reshape(2 * CHAINS, length, -1)
            values = (values - values[0, 0]) / unit
            means = values.mean(axis=1)
            variance = np.einsum("cdr,cdr->r", values, values) / (2 * CHAINS * length) - means.mean(axis=0) ** 2
            longest = max(longest, autocorrelation_time(means, variance + rounding**2, length).max())
        return float(longest)

    def _moved_to_deeper_valley(self, record: Record, progress: Progress) -> bool:
        """Look under each chain's lowest draw. If that shows a far deeper valley, some chains start there afresh."""
        if self._valleys is None:
            return False
        lowest = record.observables[:, :, -1, ENERGY].argmin(axis=1)
        # Slow mixing means a rugged landscape. It gets a search, and a quick agreement must not cut that short.
        sampled, ample = self._work * CHAINS, _AMPLE_SEARCH // record.states.shape[2]
        search_sweeps = max(sampled // 2, min(8 * sampled, ample)) if self.spacing >= _SLOW else 0
        if not self._valleys.deepened_by(record.states[np.arange(CHAINS), lowest], search_sweeps, progress):
            return False
        self._valleys.seed(self._walkers)
        self._warm_since = self.sweeps
        self.run(Recording(1, ROUND * self.spacing // 2, states=False, observables=False), progress)
        return True

    def _add_remedies(self, progress: Progress) -> None:
        self._is_eased = False
        cost = self.population.cost
        if self.spacing >= _STUCK and self.time > _FAR_FROM_SETTLED and self.population.strengthen():
            self.spacing = 1
            self._work = math.ceil(self._work * cost / self.population.cost)  # in the new sweeps
        if self.spacing >= _SLOW and self._valleys is not None:
            self._valleys.allow_cluster_moves(_FULL_SHARE if self.spacing >= _VERY_SLOW else _FIRST_SHARE)
        # A walker needs about rungs² sweeps to cross a ladder. Until a round is that long, swaps would only delay it.
        sweeps = ROUND * self.spacing
        if self._lacks_ladder and sweeps >= max(self._expected_rungs**3 / 4, 4 * _SLOW * ROUND):
            self.spacing = _even(max(self.spacing / self._expected_rungs, self._expected_rungs**2 / (2 * ROUND)))
            self._build_ladder(progress)
        elif len(self.ladder) > 1 and sweeps >= len(self.ladder) ** 2 / 2:
            self._needs_round_trips = not self._has_one_valley

    def _build_ladder(self, progress: Progress) -> None:
        self._needs_round_trips = ROUND * self.spacing >= self._expected_rungs**2 / 2 and not self._has_one_valley
        if self._is_settled:  # the new rungs start close to equilibrium, and swaps will help
            self.spacing = min(self.spacing, _even(max(self.spacing / 2, _SLOW)))
        ladder = ladders.first_ladder(
            self.targets, self.population.dearest_step, math.ceil(self._expected_rungs / 2) + 3
        )
        self._move_to(ladder, np.zeros(len(ladder), int))
        self._warm_since = self.sweeps
        for _ in range(_MOST_PILOTS):
            self.run(Recording(1, _PILOT_SWEEPS, states=False, observables=False), progress)
            if not self._respace(self.run(Recording(_PILOT_SWEEPS, 1, states=False), progress)):
                break

    def _respace(self, record: Record) -> bool:
        """Respace the ladder if neighbours overlap too little or it has rungs to spare. Says whether it did."""
        if len(self.ladder) == 1:
            return False
        distance = ladders.SWAPPING_DISTANCE if self._needs_round_trips else ladders.BRIDGING_DISTANCE
        better = ladders.respaced(self.path, record.observables, self.targets, self.population.dearest_step, distance)
        if better is not None:
            self._move_to(*better)
        return better is not None

    def _move_to(self, ladder: np.ndarray, old_rungs: np.ndarray) -> None:
        self.population.take(self._walkers[:, old_rungs].ravel())
        self._walkers = np.arange(CHAINS * len(ladder)).reshape(CHAINS, -1)
        self.ladder = ladder
        self._is_settled = False

    def _failure(self) -> str:
        if self.time == math.inf:
            seen = "no round of checks was completed"
        elif self.time > SETTLED:
            seen = f"the chains still disagree (R-hat {self.r_hat:.3g})"
        elif self._needs_round_trips and self.descents < 2 * CHAINS:
            seen = f"only {self.descents} replicas crossed the ladder of temperatures"
        else:
            seen = "no round of checks was completed after the last change of ladder or valley"
        return (
            f"Monte Carlo did not reach equilibrium at beta={self.targets[-1]:g} "
            f"within max_sweeps={self.max_sweeps}: {seen}. {self._advice}"
        )


def _even(spacing: float) -> int:
    """World lines have a cluster update every second sweep, and are best read just after it."""
    return 2 * math.ceil(spacing / 2)
