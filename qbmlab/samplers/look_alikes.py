"""The two classical algorithms that mimic a quantum annealer."""

from collections.abc import Iterator
from typing import NamedTuple

import dimod
import numpy as np

from qbmlab.annealing.schedule import Schedule, given_or_default, in_ghz
from qbmlab.core import checks
from qbmlab.core.model import Terms, read_model
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import generator, stream_key
from qbmlab.montecarlo.couplings import lay_out
from qbmlab.montecarlo.importance import follow
from qbmlab.montecarlo.moves.spins import random_spins
from qbmlab.montecarlo.populations.base import Path
from qbmlab.montecarlo.populations.lines import LinePopulation
from qbmlab.montecarlo.solvers.rotors import turn_rotors, upright_rotors
from qbmlab.samplers.base import Sampler, count_reads, to_sampleset

_SWEEPS_AT_ONCE, _SPINS_AT_ONCE = 2**16, 2**20


class _Run(NamedTuple):
    ising: Terms
    schedule: Schedule
    twice_kt: float
    sweeps: int
    rng: np.random.Generator
    progress: Progress

    def stretches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The betas and drives of the sweeps, some at a time."""
        for first in range(0, self.sweeps, _SWEEPS_AT_ONCE):
            a, b = self.schedule.at(np.arange(first + 1, min(first + _SWEEPS_AT_ONCE, self.sweeps) + 1) / self.sweeps)
            yield b / self.twice_kt, a / self.twice_kt


class _LookAlike(Sampler):
    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        *,
        num_reads: int = 1,
        num_sweeps: int = 1000,
        schedule: Schedule | None = None,
        temperature_mk: float = 16.0,
        seed: int | None = None,
    ) -> dimod.SampleSet:
        """Follow `schedule` at `temperature_mk`, with `num_sweeps` sweeps for time. The model is not rescaled."""
        model, rng, schedule = read_model(bqm), generator(seed), given_or_default(schedule)
        count, sweeps = count_reads(num_reads, model), checks.integer("num_sweeps", num_sweeps, minimum=0)
        twice_kt, spins = 2 * in_ghz(temperature_mk), random_spins(rng, count, len(model.variables))
        batch = max(_SPINS_AT_ONCE // max(len(model.variables), 1), 32)
        with Progress("Annealing", count * sweeps) as progress:
            run = _Run(model.ising, schedule, twice_kt, sweeps, rng, progress)
            for first in range(0, count, batch):
                self._anneal(run, spins[first : first + batch])
        return to_sampleset(model, spins, {"resource": sweeps})

    def _anneal(self, run: _Run, spins: np.ndarray) -> None:
        """Replace the random `spins` by the ends of anneals."""
        raise NotImplementedError


class PathIntegralSampler(_LookAlike):
    """Simulated quantum annealing: world lines in continuous imaginary time, read out at one time."""

    def _anneal(self, run: _Run, spins: np.ndarray) -> None:
        lines = LinePopulation(run.ising, np.ones(spins.shape[1]), spins, run.schedule.a.max() / run.twice_kt)
        for betas, drives in run.stretches():
            follow(lines, Path(betas, drives), stream_key(run.rng), run.progress)
        spins[:] = lines.states


class SpinVectorSampler(_LookAlike):
    """Spin-vector Monte Carlo (Shin, Smith, Smolin and Vazirani): classical rotors, read out by their sign."""

    def _anneal(self, run: _Run, spins: np.ndarray) -> None:
        model = lay_out(run.ising)
        rotors = upright_rotors(model, len(spins))
        for betas, drives in run.stretches():
            turn_rotors(model, rotors, betas, drives, stream_key(run.rng), run.progress)
        cosines = np.concatenate(rotors[:, 0].mT)[: len(spins)]
        spins[:] = np.where(cosines == 0, spins, np.sign(cosines))
