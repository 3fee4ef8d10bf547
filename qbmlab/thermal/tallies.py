"""Thermodynamics from the records of independent chains, with errors from the spread between those chains."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qbmlab.core.estimate import Estimate, jackknife
from qbmlab.core.logs import log_sum
from qbmlab.core.model import Terms
from qbmlab.montecarlo import ladders
from qbmlab.montecarlo.populations.base import (
    ABS_M,
    ENERGY,
    KINKS,
    M2,
    NUM_OBSERVABLES,
    SMOOTH_M2,
    SMOOTH_M4,
    TUNNELLING,
    Path,
)
from qbmlab.thermal.sampling import UNSEEN, unseen_energy

# Two more columns: the action β ∫E dt − kinks less a reference, and its square.
_ACTION, _ACTION_SQUARED = NUM_OBSERVABLES, NUM_OBSERVABLES + 1

Columns = dict[str, list[Estimate]]


class Bridges:
    """ln Z along a path. Neighbours are joined by Z′ / Z = ⟨√(w′ / w)⟩ / ⟨√(w / w′)⟩′ (Meng and Wong).

    `add` takes observables as (chains, draws, rungs, observables).
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._logs = np.array(-math.inf)
        self.num_draws = 0  # of each chain

    def add(self, observables: np.ndarray) -> None:
        self.num_draws += observables.shape[1]
        of_hotter, of_colder = ladders.log_ratios(self._path, observables)
        halves = np.stack([log_sum(of_hotter / 2, 1), log_sum(-of_colder / 2, 1)], axis=1)
        self._logs = np.logaddexp(self._logs, halves)

    @property
    def sums(self) -> np.ndarray:
        """Each chain's, for the jackknife."""
        return np.exp(self._logs - self._logs.max(axis=0))

    def log_ratios(self, sums: np.ndarray) -> np.ndarray:
        """ln(Z / Z at the first rung) for each later rung, from rows of averaged `sums`."""
        logs = np.log(np.maximum(sums, 1e-300)) + self._logs.max(axis=0)
        return np.cumsum(logs[:, 0] - logs[:, 1], axis=1)

    def whole(self) -> Estimate:
        """From the first rung to the last."""
        values, errors = jackknife(self.log_ratios, self.sums)
        return Estimate(values[-1], math.hypot(errors[-1], UNSEEN / (self.num_draws * len(self._logs))))


class Tally:
    """Each chain's means at some rungs of a path. `add` takes observables as (chains, draws, rungs, observables)."""

    def __init__(self, ising: Terms, gamma: np.ndarray, path: Path, rungs: np.ndarray, *, bridged: bool) -> None:
        self._ising = ising
        self._gamma = gamma
        self._path = path
        self._rungs = rungs
        self._bridged = bridged
        self._betas = path.betas[rungs]
        self._reference: np.ndarray | None = None
        self._sums = np.zeros(())
        self._bridges = Bridges(path)
        self.num_draws = 0  # of each chain
        self.num_reads = 0

    def add(self, observables: np.ndarray) -> None:
        self.num_draws += observables.shape[1]
        self.num_reads = self.num_draws * len(observables)
        own = observables[:, :, self._rungs]
        actions = self._betas * own[..., ENERGY] - own[..., KINKS]
        if self._reference is None:
            self._reference = actions.mean(axis=(0, 1))
        actions -= self._reference
        self._sums = self._sums + np.dstack([own.sum(axis=1), actions.sum(axis=1), (actions**2).sum(axis=1)])
        if self._bridged:
            self._bridges.add(observables)

    def columns(self) -> Columns:
        """For each name, an Estimate at each rung. There are `log_z` and `entropy` only if `bridged`."""
        return self.energies() | self.magnetizations() | (self.free_energies() if self._bridged else {})

    def energies(self) -> Columns:
        """⟨H⟩ = ⟨action⟩ / β, and β² Var H = Var(action) − ⟨kinks⟩, both from derivatives of the weight by β."""
        betas, size = self._betas, len(self._gamma)
        unseen = self._unseen_energies()
        unseen_xs = unseen_x(np.outer(betas, self._gamma), self.num_reads).max(axis=1)

        def heat_capacity(mean: np.ndarray) -> np.ndarray:
            return mean[..., _ACTION_SQUARED] - mean[..., _ACTION] ** 2 - mean[..., KINKS]

        return {
            "energy": self._estimates(lambda mean: self._actions(mean) / betas + self._ising.offset, unseen),
            "heat_capacity": self._estimates(heat_capacity, (betas * unseen) ** 2),
            "transverse": self._estimates(
                lambda mean: mean[..., TUNNELLING] / (betas * size), unseen_xs / math.sqrt(size)
            ),
        }

    def magnetizations(self) -> Columns:
        betas, size = self._betas, len(self._gamma)

        def susceptibility(mean: np.ndarray) -> np.ndarray:
            return betas * size * (mean[..., M2] - mean[..., ABS_M] ** 2)

        return {
            "magnetization": self._estimates(lambda mean: mean[..., ABS_M], 2 / size),
            "susceptibility": self._estimates(susceptibility, 4 * betas / size),
            "binder": self._estimates(lambda mean: binder(mean[..., SMOOTH_M2], mean[..., SMOOTH_M4]), 8 / size**2),
        }

    def free_energies(self) -> Columns:
        drive = self._path.drives[0] * self._gamma
        of_free_qubits = np.logaddexp(drive, -drive).sum()

        def log_z(bridges: np.ndarray) -> np.ndarray:
            return of_free_qubits + self._bridges.log_ratios(bridges)[:, self._rungs - 1]

        bridges, means = self._bridges.sums, self._sums / self.num_draws
        offset = self._betas * self._ising.offset
        entropy = jackknife(lambda bridges, mean: log_z(bridges) + self._actions(mean), bridges, means)
        return {
            "log_z": self._with_unseen(*jackknife(lambda bridges: log_z(bridges) - offset, bridges), 1.0),
            "entropy": self._with_unseen(*entropy, self._betas * self._unseen_energies()),
        }

    def _actions(self, mean: np.ndarray) -> np.ndarray:
        return mean[..., _ACTION] + self._reference

    def _unseen_energies(self) -> np.ndarray:
        """Of the least excitation: a flip, or a pair of kinks."""
        flips = [unseen_energy(self._ising, beta, self.num_reads) for beta in self._betas]
        kinks = unseen_x(np.outer(self._betas, self._gamma), self.num_reads) @ np.abs(self._gamma)
        return np.maximum(flips, np.minimum(kinks, 2 / self._betas))

    def _estimates(self, formula: Callable[[np.ndarray], np.ndarray], unseen: np.ndarray | float) -> list[Estimate]:
        return self._with_unseen(*jackknife(formula, self._sums / self.num_draws), unseen)

    def _with_unseen(self, values: np.ndarray, errors: np.ndarray, unseen: np.ndarray | float) -> list[Estimate]:
        """`unseen` is the effect on one read of an event that may have been too rare to occur."""
        return list(map(Estimate, values, np.hypot(errors, UNSEEN * unseen / self.num_reads)))


def unseen_x(drive: Any, num_reads: int) -> np.ndarray:
    """What a pair of kinks adds to one read of ⟨X⟩ at `drive` = βΓ; or less, since ⟨X⟩ is at most tanh βΓ."""
    drive = np.abs(drive)
    return np.minimum(2 / np.maximum(drive, 1e-300), num_reads * np.tanh(drive))


def binder(second: np.ndarray, fourth: np.ndarray) -> np.ndarray:
    """1 − ⟨m⁴⟩ / 3⟨m²⟩²; NaN where m is always 0."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return 1 - fourth / (3 * second**2)
