"""Fitting a machine: quasi-Newton steps on exact gradients, or Adam on sampled ones."""

import contextlib
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.optimize

from qbmlab.core.model import to_bqm
from qbmlab.core.runtime import Progress, serial_libraries, stream_key
from qbmlab.learning.annealed import Annealer, mean_derivatives
from qbmlab.learning.exact import Roles, RoundingError, Table
from qbmlab.learning.machine import Data, Machine
from qbmlab.montecarlo.ensembles import Ensemble
from qbmlab.montecarlo.spins import random_spins
from qbmlab.montecarlo.worldlines import Course, Readings
from qbmlab.samplers.temperature import Thermostat

_CHECKPOINTS, _QUICK_CHECK, _MOST_KEPT_SPINS = 20, 0.3, 2_000_000


class Step(NamedTuple):
    """A line of the history. `loss` is the objective without its penalty, and `nll` the true one."""

    iteration: int
    loss: float
    nll: float
    classical_energy: float
    quantum_energy: float


@dataclass
class Problem:
    """What is fitted. `ties` gives each qubit's trained Γ by number, or −1 if it is frozen."""

    start: Machine
    data: Data
    ties: np.ndarray
    bound: bool
    l2: float
    report: Callable[[Machine, Step | None], bool]  # takes the best model so far; True stops the fit

    @property
    def parameters(self) -> np.ndarray:
        gamma = np.zeros(self.ties.max(initial=-1) + 1)
        gamma[self.ties[self.ties >= 0]] = self.start.gamma[self.ties >= 0]
        return np.append(self.start.vector[: -self.start.size] / self._stiffness(self.start.gamma), gamma)

    def machine(self, parameters: np.ndarray) -> Machine:
        biases = len(self.start.vector) - self.start.size
        gamma = np.where(self.ties >= 0, np.append(parameters[biases:], 0)[self.ties], self.start.gamma)
        return self.start.with_vector(np.append(parameters[:biases] * self._stiffness(gamma), gamma))

    def penalised(self, machine: Machine, gradient: np.ndarray) -> tuple[float, np.ndarray]:
        """The penalty, and the whole gradient by the trained parameters."""
        (linear, quadratic, gamma), ising = machine.split(gradient), machine.ising
        quadratic = quadratic + self.l2 * ising.quadratic
        carried = ising.linear * linear + ising.per_spin(ising.quadratic * quadratic) / 2
        gamma = gamma + carried * machine.gamma / (2 + machine.gamma**2)
        tied = np.bincount(self.ties[self.ties >= 0], gamma[self.ties >= 0])
        biases = np.append(linear, quadratic) * self._stiffness(machine.gamma)
        return self.l2 / 2 * float(ising.quadratic @ ising.quadratic), np.append(biases, tied)

    def _stiffness(self, gamma: np.ndarray) -> np.ndarray:
        """The unit of each trained bias. A qubit's response falls as Γ grows, so biases that grow with it
        keep the fit, and Γ can move without waiting for them along a narrow valley."""
        units = np.sqrt(1 + gamma**2 / 2)
        return np.append(units, np.sqrt(units[self.start.ising.rows] * units[self.start.ising.cols]))

    def exactly(self, machine: Machine, iteration: int) -> tuple[Step, np.ndarray]:
        table = Table(machine)
        if self.bound and table.measures_quantum:
            (data_part, pinned), (log_z, free) = (
                Table(machine.clamped()).evaluate(self.data, 0.0),
                table.evaluate(None, 1.0),
            )
            loss, gradient = data_part + log_z, pinned + free
            try:
                nll = log_z - float(self.data.weights @ table.project(*self.data)[0])
            except RoundingError:
                nll = math.nan
        else:
            loss, gradient = table.evaluate(self.data, 1.0)
            nll = loss
        return Step(iteration, loss, nll, *table.mean_energies()), gradient


class _Stopped(Exception):
    pass


def fit_exactly(problem: Problem, max_iter: int, tol: float) -> None:
    """L-BFGS. Each evaluation that improves on the best is reported."""
    least, count = math.inf, 0

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal least, count
        machine = problem.machine(parameters)
        try:
            step, gradient = problem.exactly(machine, count)
        except RoundingError:
            if not count:
                raise
            return least + 100, np.zeros(len(parameters))  # a wild trial step, from which the search backs off
        penalty, gradient = problem.penalised(machine, gradient)
        if step.loss + penalty < least:
            least, count = step.loss + penalty, count + 1
            progress.advance()
            if problem.report(machine, step) or count > max_iter:
                raise _Stopped
        return step.loss + penalty, gradient

    options = {"maxiter": max_iter + 1, "maxfun": 3 * max_iter + 30, "maxcor": 40, "gtol": tol, "ftol": 1e-13}
    with Progress("Training", max_iter + 1) as progress, contextlib.suppress(_Stopped):
        scipy.optimize.minimize(objective, problem.parameters, jac=True, method="L-BFGS-B", options=options)


class _Persistent:
    """Chains that follow the model as it changes, a few sweeps for each step."""

    def __init__(self, machine: Machine, pins: np.ndarray, sweeps: int, rng: np.random.Generator) -> None:
        self.sweeps, self.rng, self.fresh = sweeps, rng, np.ones(len(pins), bool)
        self.ensemble = Ensemble(machine.ising, machine.gamma, pins, random_spins(rng, *pins.shape))

    def average(self, machine: Machine, copies: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.fresh[copies].any():
            self._run(machine, copies[self.fresh[copies]], 16, 0)
            self.fresh[copies] = False
        seen = self._run(machine, copies, self.sweeps, self.sweeps * 3 // 4)
        return mean_derivatives(machine, seen.spins, seen.kinks, weights)

    def _run(self, machine: Machine, copies: np.ndarray, sweeps: int, measured: int) -> Readings:
        course, idle = Course(np.ones(sweeps), np.ones(sweeps), measured), Progress("", silent=True)
        return self.ensemble.run(machine.ising, machine.gamma, course, copies, stream_key(self.rng), idle)


def fit_by_sampling(
    problem: Problem,
    max_iter: int,
    learning_rate: float,
    num_reads: int,
    rng: np.random.Generator,
    thermostat: Thermostat | None,
    labels: Sequence[Hashable],
) -> None:
    """Adam with a step that falls to zero, on spins centred at their means, which keeps fields and couplings apart."""
    start, (rows, weights) = problem.start, problem.data
    size, ends = start.size, (start.ising.rows, start.ising.cols)
    pairs = slice(size, size + len(ends[0]))
    sweeps = 10 if size <= 24 else 4  # a small model can afford fresher, quieter chains
    kept = None
    if len(rows) * size <= _MOST_KEPT_SPINS:
        kept = _Persistent(start.clamped() if problem.bound else start, start.padded(rows), sweeps, rng)
    free = _Persistent(start, np.zeros((num_reads if thermostat is None else 0, size), np.int8), sweeps, rng)
    centre = start.padded((weights @ rows)[None])[0]
    parameters, cumulative = problem.parameters, np.cumsum(weights)
    momentum, power = np.zeros((2, len(parameters)))
    checked = Data(*_systematic(rows, cumulative, 48, rng)) if len(rows) > 48 else problem.data
    with serial_libraries(), Progress("Training", max_iter) as progress:
        for step in range(max_iter + 1):
            machine = problem.machine(parameters)
            observed = machine.clamped() if problem.bound else machine
            if thermostat is None:
                unpinned = free.average(machine, np.arange(num_reads), np.full(num_reads, 1 / num_reads))
            else:
                unpinned = _from_sampler(machine, thermostat, labels, num_reads)
            due = step % math.ceil(max_iter / _CHECKPOINTS) == 0 or step == max_iter
            line = _checkpoint(problem, machine, step, checked, unpinned, rng, thermostat) if due else None
            if problem.report(machine, line) or step == max_iter:
                return
            if thermostat is not None and Roles.of(observed).seconds < 0.02:
                pinned = Table(observed).evaluate(problem.data, 0.0)[1]
            else:
                chosen, shares = _systematic(np.arange(len(rows)), cumulative, num_reads, rng)
                chains = kept or _Persistent(observed, start.padded(rows[chosen]), sweeps, rng)
                pinned = chains.average(observed, chosen if kept else np.arange(len(chosen)), shares)
            gradient = problem.penalised(machine, pinned - unpinned)[1]

            if step < max_iter / 2:
                # The fields move as one at first. Alone, a hidden qubit can keep a large Γ and never be put to use.
                gradient[pairs.stop :] = gradient[pairs.stop :].sum()
            centre += 0.05 * (pinned[:size] - centre)
            gradient[pairs] -= centre[ends[0]] * gradient[ends[1]] + centre[ends[1]] * gradient[ends[0]]
            momentum += 0.1 * (gradient - momentum)
            power += 0.01 * (gradient**2 - power)
            rate = learning_rate * min((step + 1) / 10, 1, 2 * (1 - step / max_iter))
            change = -rate * momentum / (np.sqrt(power / (1 - 0.99 ** (step + 1))) + 0.01)
            change[pairs.stop :] *= step > min(max_iter / 10, 200)  # until the biases settle, Γ would only shrink
            change[:size] -= np.bincount(ends[0], change[pairs] * centre[ends[1]], size)
            change[:size] -= np.bincount(ends[1], change[pairs] * centre[ends[0]], size)
            parameters = parameters + change
            progress.advance()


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
    """Exact if that is quick, and otherwise a rough estimate on a fixed few of the rows."""
    if Roles.of(machine).seconds < _QUICK_CHECK:
        with contextlib.suppress(RoundingError):
            return problem.exactly(machine, iteration)[0]
    log_z = Annealer(machine, rng).log_traces(np.zeros((1, machine.visible), np.int8), 16, 256)[0][0]
    nll = loss = log_z - checked.weights @ Annealer(machine, rng).log_traces(checked.rows, 2, 64)[0]
    if problem.bound:
        loss = log_z - checked.weights @ Annealer(machine.clamped(), rng).log_traces(checked.rows, 2, 64)[0]
    linear, quadratic, tunnelling = (part.sum() for part in machine.split(machine.vector * unpinned))
    unseen = thermostat is not None and machine.gamma.any()  # measurements of Z say nothing of ⟨X⟩
    return Step(
        iteration, float(loss), float(nll), float(linear + quadratic), math.nan if unseen else float(tunnelling)
    )
