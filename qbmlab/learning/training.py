"""What is fitted, and the fit by quasi-Newton steps on exact gradients."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.optimize

from qbmlab.core.progress import Progress
from qbmlab.thermal.machine import Data, Machine
from qbmlab.thermal.table import RoundingError, Table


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
