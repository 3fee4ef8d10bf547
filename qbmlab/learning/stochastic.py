"""The fit by Adam on sampled gradients."""

import contextlib
import math
from collections.abc import Hashable, Sequence

import numpy as np

from qbmlab.core.model import to_bqm
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import serial_libraries, stream_key
from qbmlab.learning.training import Problem, Step
from qbmlab.montecarlo.couplings import energies
from qbmlab.montecarlo.importance import Readings, follow
from qbmlab.montecarlo.moves.spins import random_spins
from qbmlab.montecarlo.populations.base import Path
from qbmlab.montecarlo.populations.lines import ising_population
from qbmlab.samplers.temperature import Thermostat
from qbmlab.thermal import rule
from qbmlab.thermal.leaves import has_only_leaves, leaf_means
from qbmlab.thermal.machine import Data, Machine
from qbmlab.thermal.table import Roles, RoundingError, Table
from qbmlab.thermal.traces import ImportanceSampler, mean_derivatives

_CHECKPOINTS, _MOST_KEPT_SPINS = 20, 2_000_000
_REDRAW_EVERY, _REDRAW_SWEEPS = 10, 48
_LONGEST_STEP = 0.06  # nats, times √qubits


def fit_by_sampling(
    problem: Problem,
    max_iter: int,
    learning_rate: float,
    num_reads: int,
    rng: np.random.Generator,
    thermostat: Thermostat | None,
    labels: Sequence[Hashable],
) -> None:
    """The model's averages come from the `thermostat`, or else from `num_reads` persistent chains."""
    start, (rows, weights) = problem.start, problem.data
    everyone, seen = np.arange(num_reads), _DataSide(problem, num_reads, rng)
    free = _Persistent(start, np.zeros((num_reads if thermostat is None else 0, start.size), np.int8), rng)
    parameters, adam = problem.parameters, _Adam(problem, max_iter, learning_rate)
    checked = Data(*_systematic(rows, np.cumsum(weights), 48, rng)) if len(rows) > 48 else problem.data
    machine, guard = problem.machine(parameters), _Guard()
    with serial_libraries, Progress("Training", max_iter) as progress:
        for step in range(max_iter + 1):
            if thermostat is None:
                if guard.is_provoked and step % _REDRAW_EVERY == 0:
                    free.redraw(machine)
                unpinned = free.average(machine, everyone, np.full(num_reads, 1 / num_reads))
            else:
                unpinned = _from_sampler(machine, thermostat, labels, num_reads)
            due = step % math.ceil(max_iter / _CHECKPOINTS) == 0 or step == max_iter
            line = _checkpoint(problem, machine, step, checked, unpinned, rng, thermostat) if due else None
            if problem.report(machine, line) or step == max_iter:
                return
            observed = machine.clamped() if problem.bound else machine
            if thermostat is not None and Roles.of(observed).entries <= rule.FREELY:
                pinned = Table(observed).evaluate(problem.data, 0.0)[1]
            else:
                pinned = seen.average(observed)
            change = adam.change(step, problem.penalised(machine, pinned - unpinned)[1], pinned[: start.size])
            if thermostat is None and guard.is_provoked:
                change *= _share_to_take(machine, problem.machine(parameters + change), [free.latest, seen.latest])
            parameters = change + (parameters if line is None else guard.checked(line.loss, parameters))
            machine = problem.machine(parameters)
            progress.advance()


class _Guard:
    """Notices when training chases its chains.

    Where the data has distinct clusters, chains may cross between them more slowly than steps reweight them, and
    the biases then grow without end. Training goes back to its best point, and from then on steps are
    shortened and the chains often redrawn by annealing. Both have a cost, so neither is done unprovoked.
    """

    def __init__(self) -> None:
        self.least, self.best, self.is_provoked = math.inf, np.empty(0), False

    def checked(self, loss: float, parameters: np.ndarray) -> np.ndarray:
        """The parameters to go on from."""
        if loss < self.least:
            self.least, self.best = loss, parameters
        elif loss > 1.25 * self.least + 1:
            self.is_provoked = True
            return self.best
        return parameters


def _share_to_take(before: Machine, after: Machine, states: list[np.ndarray]) -> float:
    """How much of a step the chains can follow, judged by how far it moves the energies of `states` apart.

    Adam moves every coupling at once, and where the data has distinct clusters the moves add up.
    """
    old, new = before.ising, after.ising
    moved = new._replace(linear=new.linear - old.linear, quadratic=new.quadratic - old.quadratic)
    longest = _LONGEST_STEP * math.sqrt(before.size)
    return longest / max(float(energies(moved, np.concatenate(states)).std()), longest)


class _Adam:
    """With a step that falls to zero, on spins centred at their means, which keeps fields and couplings apart."""

    def __init__(self, problem: Problem, max_iter: int, learning_rate: float) -> None:
        self.ising, self.max_iter, self.learning_rate = problem.start.ising, max_iter, learning_rate
        self.centre = problem.start.padded((problem.data.weights @ problem.data.rows)[None])[0]
        self.momentum, self.power = np.zeros((2, len(problem.parameters)))

    def change(self, step: int, gradient: np.ndarray, means: np.ndarray) -> np.ndarray:
        rows, cols, centre, size = self.ising.rows, self.ising.cols, self.centre, len(means)
        pairs, gammas = slice(size, size + len(rows)), slice(size + len(rows), None)
        if step < self.max_iter / 2:
            # The fields move as one at first. Alone, a hidden qubit can keep a large Γ and never be put to use.
            gradient[gammas] = gradient[gammas].sum()
        centre += 0.05 * (means - centre)
        gradient[pairs] -= centre[rows] * gradient[cols] + centre[cols] * gradient[rows]
        self.momentum += 0.1 * (gradient - self.momentum)
        self.power += 0.01 * (gradient**2 - self.power)
        rate = self.learning_rate * min((step + 1) / 10, 1, 2 * (1 - step / self.max_iter))
        change = -rate * self.momentum / (np.sqrt(self.power / (1 - 0.99 ** (step + 1))) + 0.01)
        change[gammas] *= step > min(self.max_iter / 10, 200)  # until the biases settle, Γ would only shrink
        change[:size] -= np.bincount(rows, change[pairs] * centre[cols], size)
        change[:size] -= np.bincount(cols, change[pairs] * centre[rows], size)
        return change


class _DataSide:
    """The average with the visibles pinned to a batch of rows: in closed form, or by a chain for each row."""

    def __init__(self, problem: Problem, batch: int, rng: np.random.Generator) -> None:
        self.rows, self.cumulative, self.batch, self.rng = (
            problem.data.rows,
            np.cumsum(problem.data.weights),
            batch,
            rng,
        )
        machine = problem.start.clamped() if problem.bound else problem.start
        self.is_closed, self.kept = has_only_leaves(machine) and self.rows.all(), None
        if not self.is_closed and len(self.rows) * machine.size <= _MOST_KEPT_SPINS:
            self.kept = _Persistent(machine, machine.padded(self.rows), rng)

    def average(self, machine: Machine) -> np.ndarray:
        chosen, shares = _systematic(np.arange(len(self.rows)), self.cumulative, self.batch, self.rng)
        if self.is_closed:
            means, tunnelling = leaf_means(machine, self.rows[chosen])
            self.latest = np.sign(means).astype(np.int8)
            return mean_derivatives(machine, means[:, None], tunnelling, shares)
        chains = self.kept or _Persistent(machine, machine.padded(self.rows[chosen]), self.rng)
        found = chains.average(machine, chosen if self.kept else np.arange(len(chosen)), shares)
        self.latest = chains.latest
        return found


class _Persistent:
    """Chains that follow the model as it changes, a few sweeps for each step."""

    def __init__(self, machine: Machine, pins: np.ndarray, rng: np.random.Generator) -> None:
        self.rng, self.fresh = rng, np.ones(len(pins), bool)
        self.sweeps = 10 if machine.size <= 24 else 4  # a small model can afford fresher, quieter chains
        self.population = ising_population(machine.ising, machine.gamma, random_spins(rng, *pins.shape), 1.0, pins)

    def average(self, machine: Machine, copies: np.ndarray, weights: np.ndarray) -> np.ndarray:
        self.population.set_model(machine.ising, machine.gamma)
        if self.fresh[copies].any():
            self._run(copies[self.fresh[copies]], 16, 0)
            self.fresh[copies] = False
        seen = self._run(copies, self.sweeps, self.sweeps * 3 // 4)
        self.latest = self.population.states[copies]
        return mean_derivatives(machine, seen.spins, seen.kinks, weights)

    def redraw(self, machine: Machine) -> None:
        """Replace free chains by an importance sample, which has each cluster in its right share."""
        count, nothing = len(self.fresh), np.zeros((1, machine.visible), np.int8)
        (batch,) = ImportanceSampler(machine, self.rng).batches(nothing, max(count, 2), _REDRAW_SWEEPS)
        self.population.restart(np.arange(count), self.rng.choice(batch.spins, count, p=batch.shares))
        self.fresh[:] = True

    def _run(self, copies: np.ndarray, sweeps: int, measured: int) -> Readings:
        path, idle = Path(np.ones(sweeps), np.ones(sweeps)), Progress("", silent=True)
        return follow(self.population, path, stream_key(self.rng), idle, walkers=copies, measured=measured)


def _systematic(
    rows: np.ndarray, cumulative: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """An unbiased batch of rows and their shares, evenly spread through the data."""
    places = (np.arange(count) + rng.random(count)) / count * cumulative[-1]
    chosen, times = np.unique(cumulative.searchsorted(places), return_counts=True)
    return rows[chosen], times / count


def _from_sampler(machine: Machine, thermostat: Thermostat, labels: Sequence[Hashable], num_reads: int) -> np.ndarray:
    bqm, fields = to_bqm(machine.ising, labels), machine.gamma.tolist()
    gamma = None if not any(fields) else fields[0] if len(set(fields)) == 1 else dict(zip(labels, fields, strict=True))
    spins, counts = thermostat.sample(bqm, num_reads, gamma)
    return mean_derivatives(machine, spins[:, None], np.zeros(spins.shape), counts / counts.sum())


def _checkpoint(
    problem: Problem,
    machine: Machine,
    iteration: int,
    checked: Data,
    unpinned: np.ndarray,
    rng: np.random.Generator,
    thermostat: Thermostat | None,
) -> Step:
    """Exact for a small machine, and otherwise a rough estimate on a fixed few of the rows."""
    if Roles.of(machine).entries <= rule.EACH_STEP:
        with contextlib.suppress(RoundingError):
            return problem.exactly(machine, iteration)[0]
    log_z = ImportanceSampler(machine, rng).log_traces(np.zeros((1, machine.visible), np.int8), 16, 256)[0][0]
    nll = loss = log_z - checked.weights @ ImportanceSampler(machine, rng).log_traces(checked.rows, 2, 64)[0]
    if problem.bound:
        loss = log_z - checked.weights @ ImportanceSampler(machine.clamped(), rng).log_traces(checked.rows, 2, 64)[0]
    linear, quadratic, tunnelling = (part.sum() for part in machine.split(machine.vector * unpinned))
    unseen = thermostat is not None and machine.gamma.any()  # measurements of Z say nothing of ⟨X⟩
    return Step(
        iteration, float(loss), float(nll), float(linear + quadratic), math.nan if unseen else float(tunnelling)
    )
