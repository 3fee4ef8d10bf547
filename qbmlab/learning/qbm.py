"""The quantum Boltzmann machine as a scikit-learn estimator."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Self

import dimod
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from qbmlab.core import checks, store
from qbmlab.core.distribution import Distribution
from qbmlab.core.estimate import Estimate
from qbmlab.core.model import index_of, to_bqm
from qbmlab.core.runtime import generator
from qbmlab.learning import saving
from qbmlab.learning.architecture import first_machine, gamma_ties, wiring
from qbmlab.learning.data import Coding, read_weights, weighted
from qbmlab.learning.gradients import ENGINES
from qbmlab.learning.stochastic import fit_by_sampling
from qbmlab.learning.training import Problem, Step, fit_exactly
from qbmlab.samplers.temperature import Thermostat
from qbmlab.thermal import rule
from qbmlab.thermal.machine import Machine
from qbmlab.thermal.pinned import PinnedTraces
from qbmlab.thermal.table import Roles

_PRIOR_PRECISION = 16.0  # couplings of about 1/4


class BoltzmannEstimator(BaseEstimator):
    """What QBM and QBMClassifier share: the settings, training on a table, and the fitted machine."""

    hidden_: list[Hashable]
    engine_: str
    _coding: Coding
    _machine: Machine
    _history: list[Any]

    def __init__(
        self,
        n_hidden: int = 0,
        *,
        graph: Any = "full",
        gamma: float | Mapping[Hashable, float] = 2.0,
        train_gamma: str = "auto",
        objective: str = "likelihood",
        engine: str = "auto",
        sampler: Any = None,
        sampler_options: Mapping[str, Any] | None = None,
        l2: float | str = "auto",
        max_iter: int | None = None,
        tol: float = 1e-5,
        learning_rate: float | None = None,
        num_reads: int | None = None,
        warm_start: bool = False,
        random_state: int | None = None,
    ) -> None:
        self.n_hidden, self.graph, self.gamma, self.train_gamma = n_hidden, graph, gamma, train_gamma
        self.objective, self.engine, self.sampler, self.sampler_options = objective, engine, sampler, sampler_options
        self.l2, self.max_iter, self.tol, self.learning_rate = l2, max_iter, tol, learning_rate
        self.num_reads, self.warm_start, self.random_state = num_reads, warm_start, random_state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_machine")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_cached"}

    @property
    def variables(self) -> tuple[Hashable, ...]:
        check_is_fitted(self)
        return (*self._coding.states, *self.hidden_)

    @property
    def n_features_in_(self) -> int:
        check_is_fitted(self)
        return len(self._features.states)

    @property
    def bqm_(self) -> dimod.BinaryQuadraticModel:
        """The SPIN model at β = 1. A column's lower value is −1."""
        labels = self.variables
        return to_bqm(self._machine.ising, labels)

    @property
    def gamma_(self) -> dict[Hashable, float]:
        return dict(zip(self.variables, self._machine.gamma.tolist(), strict=True))

    @property
    def history_(self) -> pd.DataFrame:
        """`loss` (the objective), `nll`, the mean `gamma`, `classical_energy` and `quantum_energy` by `iteration`."""
        check_is_fitted(self)
        return pd.DataFrame(self._history, columns=[*Step._fields, "gamma"]).astype({"iteration": int})

    def save(self, path: store.PathLike) -> None:
        """Write the settings and the fitted model. A `sampler` and its options are left out."""
        check_is_fitted(self)
        saving.save(self, path)

    @classmethod
    def load(cls, path: store.PathLike) -> Self:
        return saving.load(cls, path)

    def _fit(
        self, coding: Coding, spins: np.ndarray, sample_weight: Any, callback: Callable[[Any], Any] | None
    ) -> None:
        weights, rng = read_weights(sample_weight, len(spins)), self._rng()
        bound = checks.choice("objective", self.objective, ("likelihood", "bound")) == "bound"
        tied = checks.choice("train_gamma", self.train_gamma, ("auto", "shared", "each", "hidden", "none"))
        tied = tied if tied != "auto" else "none" if bound else "shared"
        hidden, edges = wiring(self.graph, list(coding.states), self.n_hidden)
        labels, data = [*coding.states, *hidden], weighted(spins, weights)
        gamma, ties = gamma_ties(tied, self.gamma, labels, len(coding.states))
        start, history = first_machine(data, edges, gamma, rng), []
        if self._resumes:
            old = self._machine
            if tuple(labels) != self.variables or not np.array_equal(edges, [old.ising.rows, old.ising.cols]):
                raise ValueError("warm_start needs the columns, n_hidden and graph of the fit that it continues")
            start, history = (
                old._replace(gamma=np.where((ties >= 0) & (old.gamma != 0), old.gamma, gamma)),
                self._history[:],
            )
        thermostat = self._thermostat(start, ties, bound, rng)
        entries = Roles.of(start).entries
        exact = thermostat is None and (self.engine == "exact" or (self.engine == "auto" and entries <= rule.EACH_STEP))
        engine, earlier = (
            "exact" if exact else "sampler" if thermostat else "worldlines",
            int(history[-1][0]) if history else 0,
        )

        def report(machine: Machine, step: Step | None) -> bool:
            machine = machine._replace(gamma=np.abs(machine.gamma))
            if step is not None and (step.iteration or not history):
                history.append(
                    (
                        earlier + step.iteration,
                        *step[1:],
                        float(machine.gamma.sum() / max(np.count_nonzero(machine.gamma), 1)),
                    )
                )
            self._adopt(coding, hidden, machine, history, engine)
            return step is not None and callback is not None and callback(self) is True

        problem = Problem(start, data, ties, bound, self._penalty(weights, edges.shape[1]), report)
        if exact:
            fit_exactly(
                problem,
                self._setting("max_iter", 80 if entries > rule.FREELY else 500),
                checks.number("tol", self.tol, minimum=0),
            )
        else:
            rate = 0.08 / math.sqrt(start.size) if self.learning_rate is None else self.learning_rate
            steps, reads = (
                self._setting("max_iter", 300 if thermostat else 3000),
                self._setting("num_reads", 1000 if thermostat else 128),
            )
            rate = checks.number("learning_rate", rate, minimum=0, strict=True)
            fit_by_sampling(problem, steps, rate, reads, rng, thermostat, labels)
            if history[-1][1] > 1.5 * history[0][1] + 1:
                raise checks.ConvergenceError(
                    f"training diverged; use a learning_rate below {rate:.2g}, or more num_reads"
                )
        if hasattr(callback, "finish"):
            callback.finish(self)  # type: ignore[union-attr]

    def _adopt(self, coding: Coding, hidden: list[Hashable], machine: Machine, history: list[Any], engine: str) -> None:
        # In one step, so that an interrupt never leaves half a model.
        fitted = {"_coding": coding, "hidden_": hidden, "_machine": machine, "_history": history, "engine_": engine}
        self.__dict__.update(fitted, _cached=None, n_iter_=int(history[-1][0]))

    @property
    def _features(self) -> Coding:
        return self._coding

    @property
    def _resumes(self) -> bool:
        return bool(self.warm_start) and self.__sklearn_is_fitted__()

    @property
    def _queries(self) -> PinnedTraces:
        check_is_fitted(self)
        if getattr(self, "_cached", None) is None:
            self._cached = PinnedTraces(self._machine, "exact" if self.engine_ == "exact" else "auto")
        return self._cached

    def _rng(self, seed: Any = None) -> np.random.Generator:
        seed = self.random_state if seed is None else seed
        if isinstance(seed, np.random.RandomState):
            seed = int(seed.randint(2**31))
        return generator(seed if seed is None else checks.integer("random_state", seed, minimum=0))

    def _setting(self, name: str, default: int) -> int:
        return default if getattr(self, name) is None else checks.integer(name, getattr(self, name))

    def _penalty(self, weights: np.ndarray, num_couplings: int) -> float:
        if self.l2 != "auto":
            return checks.number("l2", self.l2, minimum=0)
        scarce = num_couplings > 500 and not (weights % 1).any() and weights.sum() < 10 * num_couplings
        return _PRIOR_PRECISION / weights.sum() if scarce else 0.0

    def _thermostat(self, start: Machine, ties: np.ndarray, bound: bool, rng: np.random.Generator) -> Thermostat | None:
        checks.choice("engine", self.engine, ENGINES)
        if self.sampler is None:
            if self.sampler_options is not None:
                raise ValueError("sampler_options needs a sampler")
            return None
        if self.engine != "auto":
            raise ValueError(f"give sampler or engine, not both; got engine={self.engine!r}")
        thermostat = Thermostat(self.sampler, self.sampler_options, rng)
        if start.gamma.any():
            if not bound:
                raise ValueError(
                    "no sampler's measurements give the exact likelihood's gradient when gamma > 0: "
                    "use objective='bound', or gamma=0 for the classical machine, or no sampler"
                )
            if (ties >= 0).any():
                raise ValueError("a sampler measures Z alone, which cannot train gamma: use train_gamma='none'")
            thermostat.require_quantum(start.gamma)
        return thermostat


class QBM(DensityMixin, BoltzmannEstimator):
    """P(v) = Tr[Λᵥ e^(−H)] / Z, with H = E(Z) − Σ Γᵢ Xᵢ, fitted to a table of two-valued columns.

    Args:
        n_hidden: Hidden qubits.
        graph: "full", "semi-restricted" (no hidden–hidden edges), "restricted" (visible–hidden alone), or a
            networkx graph on the column labels, whose other nodes are hidden.
        gamma: The starting Γ, a number or a mapping; 0 is the classical machine.
        train_gamma: "shared", "each", "hidden" (the visibles are then classical), "none", or "auto": shared
            under the likelihood and none under the bound.
        objective: "likelihood", or the Golden–Thompson "bound".
        engine: "exact", "worldlines", or "auto" for exact up to 10 coupled qubits with Γ, or 23 classical ones.
        sampler: A dimod sampler to supply the model's averages: any at gamma=0, and for the bound one that
            samples the quantum state. `sampler_options` go to it.
        l2: Adds l2/2 × ΣJ². "auto" is 0, unless there are over 500 couplings and under 10 rows for each.
        max_iter, tol: When to stop: steps, and the largest exact gradient that counts as zero.
        learning_rate, num_reads: The step, and the chains or reads for each, when gradients are sampled.
        warm_start: Go on from the current model, such as one whose fit was interrupted.

    X is an array or a DataFrame of 0/1, ±1, booleans or two strings a column. NaN is marginalised.
    """

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, callback: Callable[[Any], Any] | None = None
    ) -> Self:
        """`y` is ignored. `callback(model)` runs at each new line of `history_`, and may return True to stop."""
        coding = self._coding if self._resumes else Coding.of(X)
        self._fit(coding, coding.encode(X), sample_weight, callback)
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """ln P of each row: exact for a small machine, and otherwise by annealed importance sampling."""
        queries, rng = self._queries, self._rng()
        traces, _, outcome = queries.log_traces(self._coding.encode(X), rng)
        return traces[outcome] - queries.log_z(rng)[0]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> Estimate:
        """The mean ln P of the rows. Its `.error` is that of the sampling, and 0 if it is exact."""
        queries, rng = self._queries, self._rng()
        traces, errors, outcome = queries.log_traces(self._coding.encode(X), rng)
        shares = np.bincount(outcome, read_weights(sample_weight, len(outcome)))
        shares, (log_z, error) = shares / shares.sum(), queries.log_z(rng)
        return Estimate(shares @ traces - log_z, math.hypot(float(np.linalg.norm(shares * errors)), error))

    def sample(self, n_samples: int = 1, *, random_state: int | None = None) -> Any:
        """Rows drawn from the model, in the labels, values and kind of table that it was fitted to."""
        queries, count = self._queries, checks.integer("n_samples", n_samples)
        checks.fits_in_memory(f"n_samples={count}", 24 * count * self._machine.size, "draw them in batches")
        return self._coding.decode(queries.sample(count, self._rng(random_state)))

    def impute(self, X: Any) -> Any:
        """A copy of X in which each missing value is its likelier one, given the rest of its row.

        Columns that the model lacks, such as an identifier, are kept as they are.
        """
        if isinstance(X, pd.Series):
            return self.impute(X.to_frame().T).iloc[0]
        queries, spins = self._queries, self._coding.encode(X, among_others=True)
        gaps = ~spins.all(axis=1)
        if gaps.any():
            spins[gaps] = np.where(
                spins[gaps] != 0, spins[gaps], np.where(queries.mean_spins(spins[gaps], self._rng()) > 0, 1, -1)
            )
        return self._coding.decode(spins, like=X)

    def conditional(
        self,
        variables: Iterable[Hashable],
        given: Mapping[Hashable, Any] | None = None,
        *,
        clamp: bool = False,
        num_reads: int = 2000,
    ) -> Distribution:
        """P(variables | given), over columns. `clamp` turns off Γ on the given qubits, as an annealer does."""
        queries, states = self._queries, self._coding.states
        index, row = index_of(list(states)), np.zeros(len(states), np.int8)
        for name, value in checks.mapping("given", {} if given is None else given).items():
            name = self._coding.column(name)
            place = checks.position(name, index)
            row[place] = 2 * checks.state_position(name, value, states[name]) - 1
        if clamp:
            queries = PinnedTraces(
                self._machine._replace(gamma=self._machine.gamma * (self._machine.padded(row[None])[0] == 0)), "auto"
            )
        names = list(map(self._coding.column, variables)) if isinstance(variables, list) else variables
        asked, labels = checks.positions(names, index), list(states)
        reads = checks.integer("num_reads", num_reads, minimum=2)
        return queries.conditional(asked, {labels[k]: states[labels[k]] for k in asked}, row, reads, self._rng())
