"""The sampled backend: Gibbs states and thermodynamic curves by Monte Carlo."""

import copy
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from qbmlab.core import checks
from qbmlab.core.estimate import Estimate
from qbmlab.core.model import Terms
from qbmlab.core.progress import Progress
from qbmlab.core.rows import States
from qbmlab.core.runtime import generator
from qbmlab.exact.paulis import PauliSum, qubits_in
from qbmlab.exact.state import GibbsState
from qbmlab.montecarlo.couplings import energies
from qbmlab.montecarlo.equilibrium import CHAINS, ROUND, Chains
from qbmlab.montecarlo.tempering import Record, Recording
from qbmlab.thermal.sampling import UNSEEN, draw_spins, ising_chains
from qbmlab.thermal.tallies import Columns, Tally, unseen_x

# At the default precision:
_LOG_Z_ERROR, _UP_TO_SIZE = 0.05, 150  # beyond that size the error grows as its root, as ln Z's own spread does
_BINDER_ERROR = 0.01
_READS = 2**14  # behind each average

_MOST_OBSERVED_AT_ONCE = 2**18  # chains × draws × rungs
_MOST_SPINS_AT_ONCE = 2**26
_MOST_KEPT_BYTES = 2**27
_CHEAP_SWEEP = 100  # operations, which is about what recording one costs
_MOST_LOOKS_A_DRAW = 8
_MOST_BUDGETS = 100  # of the default `max_sweeps`, for a `precision` that was asked for: some hours
_MOST_NATS = 1e13  # of β × energy, beyond which float64 cannot resolve an entropy
_MARGIN = 1.1

_Goal = Literal["averages", "log_z", "curves"]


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


def sampled_curves(
    ising: Terms, betas: np.ndarray, gamma: np.ndarray, effort: Effort, rng: np.random.Generator
) -> Columns:
    """At the distinct, ascending and positive `betas`, from one ladder through them all."""
    size = len(gamma)

    def shortfall(tally: Tally) -> float:
        binder_error = np.nanmax([0, *(each.error for each in tally.magnetizations()["binder"])])
        return max(_log_z_shortfall(tally, effort, size), effort.factor(size) * (binder_error / _BINDER_ERROR) ** 2)

    chains = _chains(ising, betas, gamma, effort, rng)
    measure = _Measurement(ising, gamma, effort, shortfall, "curves")
    return chains.converged(measure, from_zero=True).columns()


def _chains(ising: Terms, betas: np.ndarray, gamma: np.ndarray, effort: Effort, rng: np.random.Generator) -> Chains:
    if float(betas[-1]) * float(ising.largest_fields().sum()) > _MOST_NATS:
        raise checks.TooLargeError(f"Monte Carlo needs beta × energy below {_MOST_NATS:g}, got beta={betas[-1]:g}")
    return ising_chains(ising, betas, gamma, rng, effort.max_sweeps)


def _log_z_shortfall(tally: Tally, effort: Effort, size: int) -> float:
    return (max(each.error for each in tally.free_energies()["log_z"]) / effort.log_z_error(size)) ** 2


class _Measurement:
    """Runs settled chains until `shortfall`, the factor by which a tally has too few draws, is at most 1.

    For "averages" it also keeps the coldest rung's `spins`, as the bytes of `copy_slices`, and `kinks`.
    """

    def __init__(
        self, ising: Terms, gamma: np.ndarray, effort: Effort, shortfall: Callable[[Tally], float], goal: _Goal
    ) -> None:
        self._ising = ising
        self._gamma = gamma
        self._effort = effort
        self._shortfall = shortfall
        self._goal = goal

    def __call__(self, chains: Chains) -> Tally | None:
        rungs = chains.ladder.searchsorted(chains.targets)
        tally = Tally(self._ising, self._gamma, chains.path, rungs, bridged=self._goal != "averages")
        self.spins: list[np.ndarray] = []
        self.kinks: Any = 0.0
        spacing = self._spacing(chains)
        if chains.settled_round is not None and spacing == chains.spacing:
            self._add(tally, chains.settled_round)
        chains.settled_round = None

        at_once = min(_MOST_OBSERVED_AT_ONCE // len(chains.ladder), _MOST_SPINS_AT_ONCE // len(self._gamma)) // CHAINS
        wanted = ROUND * int(np.clip(chains.spacing // spacing, 1, _MOST_LOOKS_A_DRAW))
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

    def _add(self, tally: Tally, record: Record) -> None:
        tally.add(record.observables)
        if self._goal == "averages":
            self.kinks = self.kinks + record.kinks
            if sum(part.nbytes for part in self.spins) < _MOST_KEPT_BYTES:
                down_at_all_times = (record.states < 0) * np.uint8(0xFF)
                self.spins.append(record.slices if record.slices.size else down_at_all_times)


def sampled_state(
    ising: Terms, gamma: np.ndarray, states: States, beta: float, effort: Effort, rng: np.random.Generator
) -> GibbsState:
    kind = SampledState if beta else _InfinitelyHotState
    return kind(ising, gamma, states, beta, effort, rng)


class _MonteCarloState(GibbsState):
    method = "monte_carlo"

    def __init__(
        self, ising: Terms, gamma: np.ndarray, states: States, beta: float, effort: Effort, rng: np.random.Generator
    ) -> None:
        super().__init__(states, beta)
        self._ising = ising
        self._gamma = gamma
        self._effort = effort
        self._seed = int(rng.integers(2**63))

    def _at(self, beta: float) -> GibbsState:
        return sampled_state(self._ising, self._gamma, self._states, beta, self._effort, generator(self._seed))

    def _draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        spins = draw_spins(self._ising, self.beta, self._gamma, count, rng, self.method, self._effort.max_sweeps).states
        return spins, energies(self._ising, spins)


class _InfinitelyHotState(_MonteCarloState):
    """At β = 0, ρ is the identity over 2ⁿ, and the averages need no sampling."""

    @property
    def log_z(self) -> Estimate:
        return Estimate(len(self.variables) * math.log(2))

    @property
    def energy(self) -> Estimate:
        return Estimate(self._ising.offset)

    @property
    def entropy(self) -> Estimate:
        return self.log_z

    @property
    def heat_capacity(self) -> Estimate:
        return Estimate(0.0)

    def _expect(self, operator: PauliSum) -> Estimate:
        return Estimate(operator.terms.get((0, 0), 0.0).real)


class _Averages(NamedTuple):
    columns: Columns
    num_reads: int
    is_down: np.ndarray  # (qubits, chains, draws): a bit for each of eight imaginary times
    kinks: np.ndarray  # (chains, qubits)


class SampledState(_MonteCarloState):
    """The chains are equilibrated at once. The averages at β, and ln Z with its ladder, each wait to be asked for."""

    def __init__(
        self, ising: Terms, gamma: np.ndarray, states: States, beta: float, effort: Effort, rng: np.random.Generator
    ) -> None:
        super().__init__(ising, gamma, states, beta, effort, rng)
        self._chains = _chains(ising, np.array([beta]), gamma, effort, generator(self._seed))
        self._chains.converged(lambda chains: chains)

    @property
    def energy(self) -> Estimate:
        return self._averages.columns["energy"][0]

    @property
    def heat_capacity(self) -> Estimate:
        return self._averages.columns["heat_capacity"][0]

    @cached_property
    def log_z(self) -> Estimate:
        def shortfall(tally: Tally) -> float:
            return _log_z_shortfall(tally, self._effort, len(self._gamma))

        measure = _Measurement(self._ising, self._gamma, self._effort, shortfall, "log_z")
        return self._own_chains(0).converged(measure, from_zero=True).free_energies()["log_z"][0]

    @property
    def entropy(self) -> Estimate:
        error = math.hypot(self.log_z.error, self.beta * self.energy.error)
        return Estimate(self.log_z + self.beta * self.energy, error)

    @cached_property
    def _averages(self) -> _Averages:
        def shortfall(tally: Tally) -> float:
            return _READS * self._effort.factor(len(self._gamma)) / tally.num_reads

        measure = _Measurement(self._ising, self._gamma, self._effort, shortfall, "averages")
        tally = self._own_chains(1).converged(measure)
        is_down = np.concatenate(measure.spins, axis=1).transpose(2, 0, 1).copy()
        return _Averages(tally.energies(), tally.num_reads, is_down, measure.kinks / tally.num_draws)

    def _own_chains(self, question: int) -> Chains:
        """A copy with a random stream of its own, so that no answer depends on what was asked, or stopped, before."""
        chains = copy.deepcopy(self._chains)
        chains.rng.bit_generator.state = np.random.default_rng([self._seed, question]).bit_generator.state
        return chains

    def _expect(self, operator: PauliSum) -> Estimate:
        by_chain, unseen = np.zeros(CHAINS), 0.0
        for (flips, signs), coefficient in operator.terms.items():
            means, effect = self._chain_means(qubits_in(flips), qubits_in(signs))
            by_chain += coefficient.real * means
            unseen = max(unseen, abs(coefficient) * effect)
        error = math.hypot(by_chain.std(ddof=1) / math.sqrt(CHAINS), UNSEEN * unseen)
        return Estimate(by_chain.mean(), error if unseen else 0.0)

    def _chain_means(self, flipped: list[int], signed: list[int]) -> tuple[np.ndarray, float]:
        """Of a Pauli product, and how much one more rare event would move their mean."""
        is_imaginary = len(set(flipped) & set(signed)) % 2  # an odd number of Ys, in a real state
        is_odd = not self._ising.linear.any() and len(signed) % 2  # under the flip of every spin
        if is_imaginary or is_odd or not self._gamma[flipped].all():
            return np.zeros(CHAINS), 0.0
        if not (flipped or signed):
            return np.ones(CHAINS), 0.0
        averages = self._averages
        if not flipped:
            minuses = np.bitwise_count(np.bitwise_xor.reduce(averages.is_down[signed]))
            return 1 - 2 * minuses.sum(axis=1, dtype=np.uint32) / (8 * minuses.shape[1]), 2 / minuses.size
        if signed or len(flipped) > 1:
            raise ValueError(
                "a sampled state has the expectation of any product of Z, or of one X, and of sums of those; "
                "other operators need an exact state"
            )
        drive = self.beta * self._gamma[flipped[0]]
        return averages.kinks[:, flipped[0]] / drive, float(unseen_x(drive, averages.num_reads)) / averages.num_reads
