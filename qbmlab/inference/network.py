"""Markov networks with named variables and states."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import dimod
import numpy as np

from qbmlab.core import checks, store
from qbmlab.core.distribution import Distribution, from_counts, from_outcomes
from qbmlab.core.logs import log_sum
from qbmlab.core.model import index_of, read_model, to_bqm
from qbmlab.core.outcomes import Outcomes
from qbmlab.core.rows import States, to_table
from qbmlab.core.runtime import generator, stream_key
from qbmlab.exact import elimination
from qbmlab.exact.factors import FREE, Factors, NotIsingError, from_ising, to_ising
from qbmlab.inference import uai
from qbmlab.inference.conflicts import smallest_conflict
from qbmlab.inference.marginals import Marginals
from qbmlab.inference.tables import from_conditionals, from_weights

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

Evidence = Mapping[Hashable, Hashable] | None
_FORMAT_VERSION, _PLANS_KEPT = 1, 16
_MOST_NAMED = 12  # observations, in an error
_INSTEAD = "sample instead: pass method='gibbs', or sampler=BoltzmannSampler() for an Ising model"


class MarkovNetwork:
    """P(x) = Π factors(x) / Z, over variables that each have a finite list of states.

    `states` maps each variable to its states, or to their number. `factors` is a list of (variables, table),
    where the table has one axis for each variable, or is flat with the last variable varying fastest.

    Queries are exact by default. With `method="gibbs"`, or any dimod sampler as `sampler=`, they are answered
    from `num_reads` samples (10,000, or fewer for a large network) and carry standard errors.
    """

    def __init__(self, states: Mapping[Hashable, Any], factors: Iterable[tuple[Sequence[Hashable], Any]] = ()) -> None:
        named = checks.named_states(states)
        self._set(named, from_weights(named, factors))

    def _set(self, states: States, factors: Factors) -> "MarkovNetwork":
        self._states, self._factors, self.variables = states, factors, tuple(states)
        self._index = index_of(self.variables)
        self._plans: dict[Hashable, elimination.Plan] = {}
        return self

    @classmethod
    def _of(cls, states: States, factors: Factors) -> "MarkovNetwork":
        return cls.__new__(cls)._set(states, factors)

    @classmethod
    def from_conditionals(cls, states: Mapping[Hashable, Any], tables: Any) -> "MarkovNetwork":
        """A Bayesian network. `tables` maps each variable to (parents, table), with the variable's own axis last.

        A list of ([*parents, variable], table) is read the same way. Rows within 1% of summing to 1 are normalised.
        """
        named = checks.named_states(states)
        return cls._of(named, from_conditionals(named, tables))

    @classmethod
    def from_bqm(cls, bqm: dimod.BinaryQuadraticModel, beta: float = 1.0) -> "MarkovNetwork":
        """The network whose weights are e^(−βE), in the model's own values."""
        model = read_model(bqm)
        factors = from_ising(model.ising, checks.number("beta", beta, minimum=0))
        return cls._of(model.states, factors)

    @classmethod
    def from_data(cls, frame: "pd.DataFrame", graph: Any, *, pseudocount: float = 0.0) -> "MarkovNetwork":
        """Maximum-likelihood factors for the edges of a networkx graph, or for a list of edges or larger cliques.

        Only columns in the graph are used, and missing values are marginalised. A combination that the
        data never show gets probability zero, unless `pseudocount` rows of uniform data are mixed in.
        """
        from qbmlab.inference.fitting import fit_factors

        return cls._of(*fit_factors(frame, graph, checks.number("pseudocount", pseudocount, minimum=0)))

    @property
    def states(self) -> States:
        return dict(self._states)

    @property
    def factors(self) -> list[tuple[list[Hashable], np.ndarray]]:
        sizes, (starts, variables, _, offsets), logs = self._factors
        scopes = [variables[starts[t] : starts[t + 1]] for t in range(len(starts) - 1)]
        return [
            ([self.variables[k] for k in scope], np.exp(logs[offsets[t] : offsets[t + 1]]).reshape(sizes[scope]))
            for t, scope in enumerate(scopes)
        ]

    def to_networkx(self) -> "nx.Graph":
        """The graph in which variables that share a factor are joined."""
        import networkx as nx

        graph, (starts, variables, _, _) = nx.empty_graph(self.variables), self._factors.scopes
        for start, end in itertools.pairwise(starts.tolist()):
            graph.add_edges_from(itertools.combinations({self.variables[k] for k in variables[start:end]}, 2))
        return graph

    def at(self, beta: float) -> "MarkovNetwork":
        """The network with every factor raised to the power `beta`. Zeros stay zeros."""
        logs = self._factors.logs.copy()
        logs[np.isfinite(logs)] *= checks.number("beta", beta, minimum=0)
        other = self._of(self._states, self._factors._replace(logs=logs))
        other._plans = self._plans
        return other

    def to_bqm(self) -> dimod.BinaryQuadraticModel:
        """The SPIN model with E = −ln(weight), a variable's first state being −1. Use it at β = 1."""
        return self._ising(np.full(len(self.variables), FREE), self.variables)

    def log_weight(self, assignment: Mapping[Hashable, Hashable]) -> float:
        """ln of the product of the factors at a state of all the variables."""
        row = self._observed(assignment)
        if (row == FREE).any():
            lacking = [self.variables[k] for k in np.flatnonzero(row == FREE)]
            raise ValueError(f"assignment must give every variable a state; it lacks {checks.listing(lacking)}")
        return float(self._factors.logs[self._factors.corner(row)].sum())

    def log_z(self, evidence: Evidence = None) -> float:
        """ln of the total weight that agrees with the evidence: for a Bayesian network, ln P(evidence)."""
        return float(self._exactly(elimination.Plan.log_table, evidence)[0])

    def marginals(
        self,
        evidence: Evidence = None,
        *,
        method: str | None = None,
        sampler: Any = None,
        sampler_options: Mapping[str, Any] | None = None,
        num_reads: int | None = None,
        seed: int | None = None,
    ) -> Marginals:
        """A mapping from every variable to its Distribution, given the evidence."""
        drawn = self._drawn(evidence, method, sampler, sampler_options, num_reads, seed)
        if drawn is None:
            return Marginals(self._states, self._exactly(elimination.Plan.marginals, evidence)[0])
        return Marginals.counted(self._states, *drawn, self._observed(evidence) != FREE)

    def query(
        self,
        variables: Iterable[Hashable],
        evidence: Evidence = None,
        *,
        method: str | None = None,
        sampler: Any = None,
        sampler_options: Mapping[str, Any] | None = None,
        num_reads: int | None = None,
        seed: int | None = None,
    ) -> Distribution:
        """The joint Distribution of `variables`, given the evidence."""
        asked, observed = checks.positions(variables, self._index), self._observed(evidence)
        states = {self.variables[k]: self._states[self.variables[k]] for k in asked}
        drawn = self._drawn(evidence, method, sampler, sampler_options, num_reads, seed)
        if drawn is not None:
            return from_counts(states, drawn[0][:, asked], drawn[1])
        sizes = self._factors.sizes[asked].tolist()
        checks.fits_in_memory("the joint table", 32 * math.prod(sizes), f"ask about fewer variables, or {_INSTEAD}")
        logs = self._exactly(elimination.Plan.log_table, evidence, kept=tuple(asked))
        logs -= log_sum(logs)
        if (observed[asked] == FREE).all():
            return from_outcomes(Outcomes(states, logs))
        table = np.full([size for size in sizes if size > 1], -math.inf)
        seen = observed[asked][np.array(sizes) > 1]
        where = tuple(slice(None) if state == FREE else state for state in seen)
        table[where] = logs.reshape(table[where].shape)
        return from_outcomes(Outcomes(states, table.ravel()))

    def map(
        self,
        evidence: Evidence = None,
        *,
        variables: Iterable[Hashable] | None = None,
        method: str | None = None,
        sampler: Any = None,
        sampler_options: Mapping[str, Any] | None = None,
        num_reads: int | None = None,
        seed: int | None = None,
    ) -> dict[Hashable, Hashable]:
        """The likeliest state of all the variables, observed ones included; or of `variables`, the others summed out.

        From samples these are the weightiest state drawn, and the most frequent.
        """
        asked = range(len(self.variables)) if variables is None else checks.positions(variables, self._index)
        drawn = self._drawn(evidence, method, sampler, sampler_options, num_reads, seed)
        if drawn is None:
            row = self._exactly(elimination.Plan.best, evidence, maximised=tuple(asked))
        elif variables is None:
            row = drawn[0][self._factors.log_weights(drawn[0]).argmax()]
        else:
            states = {self.variables[k]: self._states[self.variables[k]] for k in asked}
            return from_counts(states, drawn[0][:, asked], drawn[1]).map()
        return {self.variables[k]: self._states[self.variables[k]][row[k]] for k in asked}

    def sample(
        self,
        num_samples: int,
        evidence: Evidence = None,
        *,
        method: str | None = None,
        sampler: Any = None,
        sampler_options: Mapping[str, Any] | None = None,
        seed: int | None = None,
    ) -> "pd.DataFrame":
        """Independent samples, a row for each and a column for each variable."""
        count, rng = checks.integer("num_samples", num_samples), generator(seed)
        checks.fits_in_memory(f"{count} samples", 10 * count * len(self.variables), "draw them in batches")
        drawn = self._drawn(evidence, method, sampler, sampler_options, count, rng)
        if drawn is None:
            rows = self._exactly(lambda *given: elimination.Plan.sample(*given, count, stream_key(rng)), evidence)  # type: ignore[call-arg]
        else:
            rows = rng.permutation(np.repeat(*drawn, axis=0))
        return to_table(self._states, rows)

    def save(self, path: store.PathLike) -> None:
        """Write the network whole, names included, for `MarkovNetwork.load`."""
        names = [
            [store.encode(variable), [store.encode(s) for s in states]] for variable, states in self._states.items()
        ]
        scopes = self._factors.scopes
        arrays = {"lengths": np.diff(scopes.starts), "variables": scopes.variables, "logs": self._factors.logs}
        store.save(path, "MarkovNetwork", _FORMAT_VERSION, {"states": names}, arrays)

    @classmethod
    def load(cls, path: store.PathLike) -> "MarkovNetwork":
        def build(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> MarkovNetwork:
            states = checks.named_states({store.decode(v): map(store.decode, values) for v, values in header["states"]})
            sizes = np.array([len(values) for values in states.values()], np.int64)
            return cls._of(states, Factors.checked(sizes, arrays["lengths"], arrays["variables"], arrays["logs"]))

        return store.load(path, "MarkovNetwork", _FORMAT_VERSION, build)

    def write_uai(self, path: store.PathLike) -> None:
        """Write a UAI file. That format has no names: variables and states are numbered in their order here."""
        with store.atomic(path) as file:
            file.writelines(line.encode() + b"\n" for line in uai.lines_of(self._factors))

    def __repr__(self) -> str:
        count = len(self._factors.scopes.starts) - 1
        return f"MarkovNetwork({count} factors on the variables {checks.listing(self.variables, 10)})"

    def _observed(self, evidence: Evidence) -> np.ndarray:
        observed = np.full(len(self.variables), FREE)
        for variable, state in checks.mapping("evidence", {} if evidence is None else evidence).items():
            k = checks.position(variable, self._index)
            if not _is_gap(state) or any(state is known for known in self._states[variable]):
                observed[k] = checks.state_position(variable, state, self._states[variable])
        return observed

    def _exactly(
        self, ask: Callable[..., Any], evidence: Evidence, kept: tuple[int, ...] = (), maximised: tuple[int, ...] = ()
    ) -> Any:
        observed = self._observed(evidence)
        key = (observed == FREE).tobytes(), kept, maximised
        plan = self._plans.get(key)
        if plan is None:
            plan = elimination.plan(self._factors, observed, kept=kept, maximised=maximised, instead=_INSTEAD)
            if len(self._plans) >= _PLANS_KEPT:
                self._plans.clear()
            self._plans[key] = plan
        try:
            return ask(plan, self._factors.logs, observed)
        except checks.ImpossibleEvidenceError:
            raise self._impossible(evidence) from None

    def _impossible(self, evidence: Evidence) -> checks.ImpossibleEvidenceError:
        observed = self._observed(evidence)
        culprits = smallest_conflict(self._factors, observed)
        if not culprits:
            return checks.ImpossibleEvidenceError("the network is impossible: its factors give every state weight zero")
        conflict = {self.variables[k]: self._states[self.variables[k]][observed[k]] for k in culprits}
        named = dict(itertools.islice(conflict.items(), _MOST_NAMED))
        others = f" with {len(conflict) - len(named)} more observations" if len(conflict) > len(named) else ""
        message = f"the evidence is impossible: {named}{others} has probability zero"
        return checks.ImpossibleEvidenceError(message, conflict)

    def _ising(self, observed: np.ndarray, labels: Sequence[Hashable] | None) -> dimod.BinaryQuadraticModel:
        try:
            return to_bqm(to_ising(self._factors, observed), labels)
        except NotIsingError as error:
            reason = error.reason.format(checks.listing([self.variables[k] for k in error.variables]))
            raise ValueError(
                f"the network is no Ising model: {reason}. Exact inference and method='gibbs' need none"
            ) from None

    def _drawn(
        self, evidence: Evidence, method: str | None, sampler: Any, options: Any, num_reads: int | None, seed: Any
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Rows of state numbers and their counts; None if the answer is to be exact."""
        if sampler is not None and method is not None:
            raise ValueError(f"give sampler or method, not both; got method={method!r}")
        if sampler is None and (method is None or checks.choice("method", method, ("exact", "gibbs")) == "exact"):
            if options is not None:
                raise ValueError("sampler_options needs a sampler, or method='gibbs'")
            return None
        from qbmlab.inference import sampled

        observed, rng, size = self._observed(evidence), generator(seed), max(len(self.variables), 1)
        count = (
            min(max(5_000_000 // size, 1000), 10_000) if num_reads is None else checks.integer("num_reads", num_reads)
        )
        checks.fits_in_memory(f"num_reads={count}", 10 * count * size, "draw fewer")
        try:
            observed = sampled.with_forced_states(self._factors, observed)
            if sampler is None:
                return sampled.by_gibbs(self._factors, observed, count, options, rng)
        except checks.ImpossibleEvidenceError:
            raise self._impossible(evidence) from None
        bqm = self._ising(observed, [self.variables[k] for k in np.flatnonzero(observed == FREE)])
        return sampled.by_sampler(bqm, self._factors, observed, count, sampler, options, rng)


def _is_gap(state: Any) -> bool:
    """As in a row of a table."""
    return state is None or type(state).__name__ == "NAType" or (isinstance(state, Real) and state != state)
