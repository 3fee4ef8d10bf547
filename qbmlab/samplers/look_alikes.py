"""The two classical algorithms that mimic a quantum annealer."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import dimod
import numpy as np

from qbmlab.annealing.protocol import NS_PER_US, Protocol, Timeline, with_gain
from qbmlab.annealing.schedule import Schedule, in_ghz
from qbmlab.core import checks
from qbmlab.core.model import Terms, read_model
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import generator, stream_key
from qbmlab.montecarlo.couplings import lay_out
from qbmlab.montecarlo.importance import follow
from qbmlab.montecarlo.moves.spins import random_spins
from qbmlab.montecarlo.populations.base import Path
from qbmlab.montecarlo.populations.lines import LinePopulation
from qbmlab.montecarlo.solvers.rotors import place_rotors, turn_rotors, upright_rotors
from qbmlab.samplers.base import Sampler, count_reads, to_sampleset

_SWEEPS_AT_ONCE, _SPINS_AT_ONCE = 2**16, 2**20
_USUAL_NS, _SWEEPS_A_MICROSECOND = 2e4, 50
_GAIN_STEPS = 200  # over its range; the model is laid out again for each


class _Stretch(NamedTuple):
    """Some sweeps on one model."""

    ising: Terms
    betas: np.ndarray
    drives: np.ndarray


class _Run(NamedTuple):
    ising: Terms
    timeline: Timeline
    twice_kt: float
    sweeps: int
    rng: np.random.Generator
    progress: Progress

    def stretches(self) -> Iterator[_Stretch]:
        gain_step = np.ptp(self.timeline.gain) / _GAIN_STEPS or 1
        for first in range(0, self.sweeps, _SWEEPS_AT_ONCE):
            times = np.arange(first + 1, min(first + _SWEEPS_AT_ONCE, self.sweeps) + 1) / self.sweeps
            changes = 1 + np.flatnonzero(np.diff(self.timeline.gain_at(times) // gain_step))
            for own in np.split(times, changes):
                a, b = self.timeline.at(own)
                gain = float(np.median(self.timeline.gain_at(own))) if self.timeline.has_gain else 1
                yield _Stretch(
                    self.ising if gain == 1 else with_gain(self.ising, gain), b / self.twice_kt, a / self.twice_kt
                )


class AnnealerLookAlike(Sampler):
    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        *,
        num_reads: int = 1,
        num_sweeps: int | None = None,
        schedule: Schedule | None = None,
        annealing_time: float | None = None,
        anneal_schedule: Sequence[Sequence[float]] | None = None,
        h_gain_schedule: Sequence[Sequence[float]] | None = None,
        initial_state: Mapping[Hashable, int] | None = None,
        reinitialize_state: bool = True,
        temperature_mk: float = 16.0,
        seed: int | None = None,
    ) -> dimod.SampleSet:
        """Follow a protocol at `temperature_mk`, with sweeps for time. The model is not rescaled.

        The protocol's keywords are those of `anneal`, and it lasts 20 µs by default. `num_sweeps` is by default 50 for
        each µs, which is a convention and no physics. Without `reinitialize_state`, each read of a reverse anneal
        starts where the last one ended.

        Args:
            bqm: The model.
            num_reads: How many samples to return.
            schedule, annealing_time, anneal_schedule, h_gain_schedule, initial_state: As for `anneal`.
            seed: For the random numbers.
        """
        model, rng = read_model(bqm), generator(seed)
        timeline, time_ns, start = Protocol.of(
            model,
            schedule,
            _USUAL_NS,
            annealing_time=annealing_time,
            anneal_schedule=anneal_schedule,
            h_gain_schedule=h_gain_schedule,
            initial_state=initial_state,
        )
        if num_sweeps is None:
            num_sweeps = math.ceil(round(_SWEEPS_A_MICROSECOND * time_ns / NS_PER_US, 6))
        count, sweeps = count_reads(num_reads, model), checks.integer("num_sweeps", num_sweeps, minimum=0)
        spins = random_spins(rng, count, len(model.variables)) if start is None else np.tile(start, (count, 1))
        is_chained = start is not None and not reinitialize_state
        batch = 1 if is_chained else max(_SPINS_AT_ONCE // max(len(model.variables), 1), 32)
        with Progress("Annealing", count * sweeps) as progress:
            run = _Run(model.ising, timeline, 2 * in_ghz(temperature_mk), sweeps, rng, progress)
            for first in range(0, count, batch):
                if is_chained and first:
                    spins[first] = spins[first - 1]
                self._anneal(run, spins[first : first + batch])
        return to_sampleset(model, spins, {"resource": sweeps})

    def _anneal(self, run: _Run, spins: np.ndarray) -> None:
        """Replace the `spins`, which are random or the start of a reverse anneal, by the ends of anneals."""
        raise NotImplementedError


class PathIntegralSampler(AnnealerLookAlike):
    """Simulated quantum annealing: world lines in continuous imaginary time, read out at one time.

    Example:
        >>> import dimod, qbmlab as ql
        >>> pair = dimod.BQM({"a": 0.5}, {"ab": -1}, 0, "SPIN")
        >>> reads = ql.PathIntegralSampler().sample(pair, num_reads=20, seed=0)
        >>> reads.first.sample == {"a": -1, "b": -1}
        True

    References:
        Santoro, Martoňák, Tosatti and Car, Science 295, 2427 (2002).
    """

    def _anneal(self, run: _Run, spins: np.ndarray) -> None:
        lines = LinePopulation(run.ising, np.ones(spins.shape[1]), spins, run.timeline.a.max() / run.twice_kt)
        for ising, betas, drives in run.stretches():
            if ising is not lines.ising:
                lines.change_model(ising)
            follow(lines, Path(betas, drives), stream_key(run.rng), run.progress)
        spins[:] = lines.states


class SpinVectorSampler(AnnealerLookAlike):
    """Spin-vector Monte Carlo (Shin, Smith, Smolin and Vazirani): classical rotors, read out by their sign.

    Example:
        >>> import dimod, qbmlab as ql
        >>> pair = dimod.BQM({"a": 0.5}, {"ab": -1}, 0, "SPIN")
        >>> reads = ql.SpinVectorSampler().sample(pair, num_reads=20, seed=0)
        >>> reads.first.sample == {"a": -1, "b": -1}
        True

    References:
        Shin, Smith, Smolin and Vazirani, arXiv:1401.7087.
    """

    def _anneal(self, run: _Run, spins: np.ndarray) -> None:
        model = lay_out(run.ising)
        rotors = upright_rotors(model, len(spins))
        if run.timeline.needs_a_state:
            place_rotors(rotors, spins)
        for ising, betas, drives in run.stretches():
            own = model if ising is run.ising else lay_out(ising)
            rotors = rotors.astype(own.linear.dtype, copy=False)
            turn_rotors(own, rotors, betas, drives, stream_key(run.rng), run.progress)
        cosines = np.concatenate(rotors[:, 0].mT)[: len(spins)]
        spins[:] = np.where(cosines == 0, spins, np.sign(cosines))
