"""What tempering and importance sampling need of a population, so that each is written once.

A population holds its walkers' states from one run to the next. In a run each thread has a *workspace*, into whose
slots it takes a few walkers at a time. A workspace is a named tuple with the compiled methods at the end of this file,
and these arrays, with a number for each slot:

    betas     in units of the model; set by the caller
    energies  in the same units, without the offset; kept current by `sweep`
    drives    the factor on every Γ; set by the caller. Empty for a classical model
    kinks     their total, kept current by `sweep`. Empty for a classical model

A walker's weight is drive^kinks × e^(−beta × energy).
"""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from qbmlab.core.lanes import dispatched, inlined

# What is recorded of a walker. m is the mean spin at one imaginary time. The last two are ⟨m²⟩ and ⟨m⁴⟩ averaged over
# the flips of Swendsen–Wang clusters where there are any, which has the same mean and far less noise.
# TUNNELLING is Σ kinks / Γ, whose mean is β Σ⟨X⟩.
ENERGY, KINKS, TUNNELLING, ABS_M, M2, SMOOTH_M2, SMOOTH_M4 = range(7)
NUM_OBSERVABLES = 7

_COLDEST = 1e30  # β in units of the model, kept within float32


class Path(NamedTuple):
    """Points at which the weight is that of e^(−beta E + drive Σ ΓX). With drive = beta it is the Gibbs state."""

    betas: np.ndarray
    drives: np.ndarray

    def in_units(self, unit: float) -> "Path":
        return Path(in_model_units(self.betas, unit), np.asarray(self.drives, float))


def in_model_units(betas: np.ndarray, unit: float) -> np.ndarray:
    return np.minimum(betas, _COLDEST / unit) * unit


class Population(ABC):
    """Independent walkers on one model.

    Attributes:
        unit: The energy that the kernels count as 1.
        cost: Rough operations, of about a nanosecond each, in one sweep of one walker. It follows from sizes alone.
    """

    unit: float
    cost: float
    is_quantum = False
    lanes = 1  # walkers that move together

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The numbers of walkers and of variables."""

    @property
    def state_type(self) -> np.dtype:
        return np.dtype(np.int8)

    @abstractmethod
    def workspace(self, slots: int, *, weighed: bool) -> Any:
        """Unless `weighed`, its energies need not be right."""


class Replicas(Population):
    """Walkers that can each have a β of their own, as tempering needs.

    Attributes:
        states: A row for each walker: its spins at imaginary time 0, or its variables' state numbers.
    """

    states: np.ndarray
    short_ladder = 4  # rungs that cost so little that they are used without first trying none

    @property
    def shape(self) -> tuple[int, ...]:
        return self.states.shape

    @property
    def state_type(self) -> np.dtype:
        return self.states.dtype

    @abstractmethod
    def frequencies(self, draws: np.ndarray) -> np.ndarray:
        """From (chains, draws, variables), how often each chain showed each of the events on which they must agree."""

    @abstractmethod
    def thermodynamic_length(self, beta: float) -> float:
        """A guess at ∫ √Var(energy) dβ from 0, which is about the number of rungs that tempering needs."""

    @property
    def dearest_step(self) -> float:
        """The energy whose inverse is the β at which a ladder must begin to rise."""
        return self.unit

    def strengthen(self) -> bool:
        """Change to sweeps that cost and mix as much as many of the present ones. Says whether there were any."""
        return False

    def favour_energy(self) -> None:
        """Change to whatever moves decorrelate the energy most cheaply, however slowly they cross between valleys."""

    def take(self, walkers: np.ndarray) -> None:
        """Replace the population by these walkers, which may repeat."""
        self.states = self.states[walkers]


@dispatched
def enter(work: Any, walkers: np.ndarray, key: np.uint64) -> None:
    """Take the numbered `walkers` into the first slots, and start the random stream of `key`."""


@dispatched
def sweep(work: Any, count: int, step: int, signal: np.ndarray) -> None:
    """Sweep each of the first `count` slots. `step` counts the sweeps since `enter`."""


@dispatched
def reweigh(work: Any, path: Path, step: int, log_weights: np.ndarray) -> None:
    """For each slot, add the logarithm of its weight at this point of the path over that at the point before."""


@inlined
def reweigh_by_energy(work: Any, path: Path, step: int, log_weights: np.ndarray) -> None:
    for slot in range(len(log_weights)):
        log_weights[slot] -= (path.betas[step] - path.betas[step - 1]) * work.energies[slot]
        if len(work.kinks) and work.kinks[slot]:
            log_weights[slot] += math.log(path.drives[step] / path.drives[step - 1]) * work.kinks[slot]


@dispatched
def copy_state(work: Any, slot: int, time: float, row: np.ndarray) -> None:
    """The state at an imaginary time in [0, 1)."""


@dispatched
def add_kinks(work: Any, slot: int, row: np.ndarray) -> None:
    """Add the kinks of each qubit to `row`."""


@dispatched
def copy_slices(work: Any, slot: int, row: np.ndarray) -> None:
    """For each qubit a byte, whose bit k is set if it is down at imaginary time k / 8."""


@dispatched
def magnetize(work: Any, count: int, observables: np.ndarray) -> None:
    """Fill the columns from TUNNELLING on, in a row for each slot."""


@dispatched
def leave(work: Any, walkers: np.ndarray) -> None:
    """Give the walkers' states back to the population."""
