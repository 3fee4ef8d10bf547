"""Running chains that are in equilibrium for as long as a wanted precision takes."""

import math
from collections.abc import Callable
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np

from qbmlab.core import checks
from qbmlab.core.progress import Progress
from qbmlab.montecarlo.equilibrium import CHAINS, ROUND, Chains
from qbmlab.montecarlo.tempering import Record, Recording
from qbmlab.thermal.tallies import Bridges, Tally

# At the default precision:
_LOG_Z_ERROR, _UP_TO_SIZE = 0.05, 150  # beyond that size the error grows as its root, as ln Z's own spread does

_MOST_OBSERVED_AT_ONCE = 2**18  # chains × draws × rungs
_MOST_SPINS_AT_ONCE = 2**26
_MOST_KEPT_BYTES = 2**27
_CHEAP_SWEEP = 100  # operations, which is about what recording one costs
_MOST_LOOKS_A_DRAW = 8
_MOST_BUDGETS = 100  # of the default `max_sweeps`, for a `precision` that was asked for: some hours
_MARGIN = 1.1

Sums = TypeVar("Sums", Tally, Bridges)
Goal = Literal["averages", "log_z", "curves"]


class Effort(NamedTuple):
    """`precision` is the error wanted in ln Z, or None for the default, which also stops at `max_sweeps`."""

    precision: float | None
    max_sweeps: int | None

    @classmethod
    def read(cls, precision: Any, max_sweeps: Any) -> "Effort":
        return cls(
            None if precision is None else checks.number("precision", precision, minimum=1e-9),
            None if max_sweeps is None else checks.integer("max_sweeps", max_sweeps),
        )

    def require_affordable(self, sweeps: int, budget: int) -> None:
        most = self.max_sweeps or _MOST_BUDGETS * budget
        if self.precision and sweeps > most:
            raise checks.ConvergenceError(
                f"precision={self.precision:g} would take about {sweeps:.2g} sweeps, above max_sweeps={most}; "
                "raise one of the two"
            )

    def log_z_error(self, size: int) -> float:
        return self.precision or _default_error(size)

    def factor(self, size: int) -> float:
        """How many times the default number of reads that takes."""
        return (_default_error(size) / self.log_z_error(size)) ** 2


def _default_error(size: int) -> float:
    return _LOG_Z_ERROR * math.sqrt(max(size / _UP_TO_SIZE, 1))


class Measurement(Generic[Sums]):
    """Runs settled chains until `shortfall`, the factor by which a tally has too few draws, is at most 1.

    For "averages" it also keeps the coldest rung's `spins`, as the bytes of `copy_slices`, and `kinks`.
    """

    def __init__(
        self, new_tally: Callable[[Chains], Sums], effort: Effort, shortfall: Callable[[Sums], float], goal: Goal
    ) -> None:
        self._new_tally: Callable[[Chains], Sums] = new_tally
        self._effort = effort
        self._shortfall: Callable[[Sums], float] = shortfall
        self._goal = goal

    def __call__(self, chains: Chains) -> Sums | None:
        tally = self._new_tally(chains)
        self.spins: list[np.ndarray] = []
        self.kinks: Any = 0.0
        spacing = self._spacing(chains)
        is_for_log_z = self._goal == "log_z"  # which has no slow average to wait for
        if chains.settled_round is not None and (spacing == chains.spacing or is_for_log_z):
            self._add(tally, chains.settled_round)
        chains.settled_round = None

        at_once = (
            min(_MOST_OBSERVED_AT_ONCE // len(chains.ladder), _MOST_SPINS_AT_ONCE // chains.population.shape[1])
            // CHAINS
        )
        looks = int(np.clip(chains.spacing // spacing, 1, _MOST_LOOKS_A_DRAW))
        wanted = ROUND if is_for_log_z and tally.num_draws else ROUND * looks
        with Progress("Measuring") as progress:
            while not tally.num_draws or self._effort.precision or not chains.is_spent:
                if tally.num_draws >= wanted:
                    if (shortfall := self._shortfall(tally)) <= 1:
                        break
                    # The length is fixed ahead, with a margin: to stop at the first small error would favour low ones.
                    wanted = math.ceil(_MARGIN * shortfall * tally.num_draws)
                    self._effort.require_affordable(wanted * spacing * len(chains.ladder), chains.max_sweeps)
                count = int(np.clip(wanted - tally.num_draws, ROUND // 8, max(at_once, ROUND // 2)))
                record = chains.run(Recording(count, spacing), progress)
                if not chains.still_settled(record, spacing, progress):
                    return None
                self._add(tally, record)
        return tally

    def _spacing(self, chains: Chains) -> int:
        """Most averages forget far sooner than the slowest, so it pays to look more often than a round does."""
        least = 2 if chains.population.cost < _CHEAP_SWEEP or len(chains.targets) > 1 else 1
        if self._goal == "log_z":
            chains.favour_energy()  # the error of ln Z comes from the quick noise of all the rungs' energies
            return least
        return max(least, min(chains.spacing, 2), chains.spacing // (2 * _MOST_LOOKS_A_DRAW) * 2)

    def _add(self, tally: Sums, record: Record) -> None:
        tally.add(record.observables)
        if self._goal == "averages":
            self.kinks = self.kinks + record.kinks
            if sum(part.nbytes for part in self.spins) < _MOST_KEPT_BYTES:
                down_at_all_times = (record.states < 0) * np.uint8(0xFF)
                self.spins.append(record.slices if record.slices.size else down_at_all_times)
