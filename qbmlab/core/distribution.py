"""The one answer type for probabilities, labelled by variable and state."""

import html
import math
import reprlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from qbmlab.core import checks
from qbmlab.core.estimate import Estimate
from qbmlab.core.logs import expected, log_of, log_sum
from qbmlab.core.model import index_of, qubit_order, read_samples, states_of
from qbmlab.core.runtime import generator

if TYPE_CHECKING:
    import dimod
    import pandas as pd

States = dict[Hashable, tuple[Hashable, ...]]
_LISTED_IN_FULL = 4096  # a sampled distribution this small also lists the states that were never drawn


class Distribution:
    """A joint distribution over variables that each have a finite list of states.

    Build one from `states`, a mapping from variable to its states, and `probabilities`, a table of
    weights with one axis for each variable; or with `from_samples`.
    """

    # Outcomes are either every joint state, the last variable varying fastest (`_codes` is None),
    # or the sorted rows of `_codes`, which hold each variable's state by number.
    _states: States
    _logs: np.ndarray
    _codes: np.ndarray | None
    _floor: float  # ln of the probability below which rounding has taken over
    num_samples: float | None  # how many samples stand behind it; None if it is exact

    def __init__(self, states: Mapping[Hashable, Iterable[Hashable]], probabilities: Any) -> None:
        named = checks.named_states(states)
        table = checks.table("probabilities", probabilities, tuple(map(len, named.values())))
        if not table.any():
            raise ValueError("probabilities must not all be zero")
        logs = log_of(table).ravel()
        self._set(named, logs - log_sum(logs))

    def _set(
        self,
        states: States,
        logs: np.ndarray,
        codes: np.ndarray | None = None,
        num_samples: float | None = None,
        floor: float = -math.inf,
    ) -> "Distribution":
        self._states, self._logs, self._codes, self.num_samples, self._floor = (
            states,
            logs,
            codes,
            num_samples,
            floor,
        )
        return self

    @classmethod
    def _of(cls, *args: Any, **kwargs: Any) -> "Distribution":
        """For the package's engines: wrap normalised logarithms, unchecked and uncopied."""
        return cls.__new__(cls)._set(*args, **kwargs)

    @classmethod
    def _counted(cls, states: States, codes: np.ndarray, counts: np.ndarray) -> "Distribution":
        codes, outcome = unique_rows(codes)
        totals = np.bincount(outcome, counts)
        return cls._of(states, np.log(totals / totals.sum()), codes, float(totals.sum()))

    @classmethod
    def from_samples(cls, sampleset: "dimod.SampleSet") -> "Distribution":
        """The frequencies in a sample set, raw or aggregated. Only the states that were drawn are stored."""
        spins, counts = read_samples(sampleset)
        states = dict.fromkeys(qubit_order(sampleset.variables), states_of(sampleset.vartype))
        return cls._counted(dict(states), (spins > 0).view(np.uint8), counts)

    @property
    def variables(self) -> tuple[Hashable, ...]:
        return tuple(self._states)

    @property
    def states(self) -> States:
        return dict(self._states)

    @property
    def num_states(self) -> int:
        """How many joint states there are."""
        return math.prod(self._shape)

    @property
    def entropy(self) -> float:
        return 0.0 - expected(self._logs, self._logs)

    def probability(self, assignment: Mapping[Hashable, Hashable]) -> Estimate:
        """The probability that some of the variables take the given states, with its sampling error."""
        logs, _ = self._matching(self._numbered(assignment))
        value = min(math.exp(log_sum(logs)), 1.0) if logs.size else 0.0
        return Estimate(value, float(self._errors(np.array(value))))

    def marginal(self, variables: Iterable[Hashable]) -> "Distribution":
        """The distribution of `variables`, in the order given."""
        kept, labels = checks.positions(variables, index_of(self.variables)), self.variables
        states = {labels[k]: self._states[labels[k]] for k in kept}
        if self._codes is not None:
            codes, outcome = unique_rows(self._codes[:, kept])
            return self._of(states, np.log(np.bincount(outcome, np.exp(self._logs))), codes, self.num_samples)
        table, axes = self._table()
        order = [axes[k] for k in kept if k in axes]
        moved = table.transpose(order + [axis for axis in range(table.ndim) if axis not in order])
        rows = moved.reshape(math.prod(moved.shape[: len(order)]), -1)
        return self._of(
            states, rows[:, 0] if rows.shape[1] == 1 else log_sum(rows, 1), None, self.num_samples, self._floor
        )

    def condition(self, evidence: Mapping[Hashable, Hashable]) -> "Distribution":
        """The distribution of the other variables, given that `evidence` holds."""
        fixed = self._numbered(evidence)
        logs, codes = self._matching(fixed)
        total = float(log_sum(logs)) if logs.size else -math.inf
        if total <= self._floor:
            reason = "has probability zero" if total == -math.inf else "is too unlikely to resolve in float64"
            raise ValueError(f"the evidence {dict(evidence)!r} {'was never drawn' if self.num_samples else reason}")
        free = [k for k in range(len(self._states)) if k not in fixed]
        states = {variable: states for k, (variable, states) in enumerate(self._states.items()) if k not in fixed}
        count = self.num_samples and self.num_samples * math.exp(total)
        return self._of(states, logs - total, None if codes is None else codes[:, free], count, self._floor - total)

    def map(self) -> dict[Hashable, Hashable]:
        """The most probable joint state."""
        row = self._rows(np.array([self._logs.argmax()]))[0]
        return {variable: states[code] for (variable, states), code in zip(self._states.items(), row, strict=True)}

    def kl(self, other: "Distribution") -> float:
        """KL(self ‖ other) in nats: infinite if `other` rules out a state that this one allows."""
        if not isinstance(other, Distribution):
            raise ValueError(f"other must be a Distribution, got {reprlib.repr(other)}")
        theirs = other._logs_at(self)
        possible = self._logs > -math.inf
        if (theirs[possible] == -math.inf).any():
            return math.inf
        return max(expected(self._logs[possible], self._logs[possible] - theirs[possible]), 0.0)

    def sample(self, num_samples: int, *, seed: int | None = None) -> "Distribution":
        """The frequencies in `num_samples` independent draws: what a perfect sampler would show."""
        weights = np.exp(self._logs)
        counts = generator(seed).multinomial(checks.integer("num_samples", num_samples), weights / weights.sum())
        drawn = np.flatnonzero(counts)
        return self._counted(self._states, self._rows(drawn), counts[drawn])

    def to_array(self) -> np.ndarray:
        """The whole table, with one axis for each variable and its states in order."""
        return np.exp(self._in_full()).reshape(self._shape)

    def to_frame(self, *, top: int | None = None) -> "pd.DataFrame":
        """A row for each joint state, or for the `top` likeliest: the variables, then `probability`.

        From samples there is an `error` column too, and above 4,096 joint states only those drawn appear.
        """
        codes, probabilities = self._listed(None if top is None else checks.integer("top", top))
        extra = {"probability": probabilities} | ({"error": self._errors(probabilities)} if self.num_samples else {})
        frame = to_table(self._states, codes)
        for name, values in extra.items():
            frame[name + "_" * (name in self._states)] = values
        return frame

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self._preview().to_string(index=False, max_cols=14)}"

    def _repr_html_(self) -> str:
        table = self._preview().to_html(index=False, max_cols=24, classes="tex2jax_ignore mathjax_ignore")
        return f"<p>{html.escape(self._headline())}</p>{table}"

    def _headline(self) -> str:
        source = f", from {self.num_samples:,.0f} samples" if self.num_samples else ""
        cut = "; the 16 likeliest states" if self.num_states > 16 else ""
        return f"Distribution of {len(self._states)} variable{'s' * (len(self._states) != 1)}{source}{cut}"

    def _preview(self) -> "pd.DataFrame":
        return self.to_frame(top=16 if self.num_states > 16 else None)

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(map(len, self._states.values()))

    def _table(self) -> tuple[np.ndarray, dict[int, int]]:
        """The full table and each variable's axis. One-state variables get none: NumPy allows only 64."""
        wide = [k for k, size in enumerate(self._shape) if size > 1]
        return self._logs.reshape([size for size in self._shape if size > 1]), index_of(wide)  # type: ignore[return-value]

    def _numbered(self, assignment: Mapping[Hashable, Hashable]) -> dict[int, int]:
        index = index_of(self.variables)
        return {
            checks.position(variable, index): checks.state_position(variable, state, self._states[variable])
            for variable, state in checks.mapping("the assignment", assignment).items()
        }

    def _matching(self, fixed: dict[int, int]) -> tuple[np.ndarray, np.ndarray | None]:
        if self._codes is None:
            table, axes = self._table()
            return np.ravel(table[tuple(fixed.get(k, slice(None)) for k in axes)]), None
        chosen = (self._codes[:, list(fixed)] == list(fixed.values())).all(axis=1)
        return self._logs[chosen], self._codes[chosen]

    def _rows(self, outcomes: np.ndarray) -> np.ndarray:
        if self._codes is not None:
            return self._codes[outcomes]
        codes = np.empty((len(outcomes), len(self._states)), np.min_scalar_type(max(self._shape, default=0)))
        for k, (stride, size) in enumerate(zip(_strides(self._shape), self._shape, strict=True)):
            codes[:, k] = outcomes // stride % size
        return codes

    def _in_full(self) -> np.ndarray:
        if self._codes is None:
            return self._logs
        checks.fits_in_memory("the whole table", 16 * self.num_states, "take a marginal first")
        logs = np.full(self.num_states, -math.inf)
        logs[self._codes @ _strides(self._shape)] = self._logs
        return logs

    def _only(self, top: int | None) -> "Distribution":
        """The `top` likeliest outcomes as rows, in their usual order, or all that are worth listing."""
        source = self._of(self._states, self._in_full()) if self.num_states <= _LISTED_IN_FULL else self
        logs = source._logs
        count = min(top or len(logs), len(logs))
        checks.fits_in_memory("the frame", 16 * count * (len(self._states) + 1), "pass top=, or take a marginal")
        outcomes = np.arange(count) if count == len(logs) else np.sort(np.argpartition(logs, -count)[-count:])
        return self._of(self._states, logs[outcomes], source._rows(outcomes))

    def _listed(self, top: int | None) -> tuple[np.ndarray, np.ndarray]:
        chosen = self._only(top)
        order = np.arange(len(chosen._logs)) if top is None else np.argsort(-chosen._logs, kind="stable")
        return chosen._rows(order), np.exp(chosen._logs[order])

    def _errors(self, probabilities: np.ndarray) -> np.ndarray:
        return sampling_errors(probabilities, self.num_samples) if self.num_samples else np.zeros_like(probabilities)

    def _logs_at(self, other: "Distribution") -> np.ndarray:
        """This distribution's ln P at each outcome of `other`, which may order things differently."""
        if self._states.keys() != other._states.keys():
            strays = checks.listing(self._states.keys() ^ other._states.keys())
            raise ValueError(f"the distributions must have the same variables; they differ in {strays}")
        for variable, states in other._states.items():
            if set(states) != set(self._states[variable]):
                raise ValueError(
                    f"{variable!r} has the states {states} in one and {self._states[variable]} in the other"
                )
        ours = self if self.variables == other.variables else self.marginal(other.variables)
        renumber = [
            [ours._states[variable].index(state) for state in states] for variable, states in other._states.items()
        ]
        reordered = [k for k, numbers in enumerate(renumber) if numbers != sorted(numbers)]
        if other._codes is None:
            table, axes = self._of(ours._states, ours._in_full())._table()
            for k in reordered:
                table = table.take(renumber[k], axes[k])
            return table.ravel()
        codes = other._codes.copy()
        for k in reordered:
            codes[:, k] = np.take(renumber[k], codes[:, k])
        if ours._codes is None:
            return ours._logs[codes @ _strides(ours._shape)]
        merged, outcome = unique_rows(np.concatenate([ours._codes, codes]))
        logs = np.full(len(merged), -math.inf)
        logs[outcome[: len(ours._logs)]] = ours._logs
        return logs[outcome[len(ours._logs) :]]


def sampling_errors(frequencies: np.ndarray, num_samples: Any) -> np.ndarray:
    # One success and one failure are added, so that a state never drawn is not ruled out.
    smoothed = (frequencies * num_samples + 1) / (num_samples + 2)
    return np.sqrt(smoothed * (1 - smoothed) / num_samples)


def to_table(states: States, codes: np.ndarray) -> "pd.DataFrame":
    """Rows of state numbers as a frame of the states themselves."""
    import pandas as pd

    alike: dict[str, list[int]] = {}
    lists = list(states.values())
    for k, values in enumerate(lists):
        alike.setdefault(repr(values), []).append(k)
    parts = [pd.DataFrame(index=range(len(codes)))]
    for columns in alike.values():
        values = pd.Series(lists[columns[0]])
        parts.append(pd.DataFrame(values.to_numpy()[codes[:, columns]], columns=columns, dtype=values.dtype))
    frame = pd.concat(parts, axis=1).sort_index(axis=1).copy()
    frame.columns = pd.Index(list(states), dtype=object, tupleize_cols=False)
    return frame


def _strides(shape: Sequence[int]) -> np.ndarray:
    return np.cumprod([1, *shape[:0:-1]])[::-1][: len(shape)]


def unique_rows(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of small non-negative integers, sorted, and which of them each row is."""
    largest = int(codes.max(initial=1))
    if largest == 1:
        packed = np.packbits(codes, axis=1)
    else:
        packed = np.ascontiguousarray(codes, np.min_scalar_type(largest).newbyteorder(">")).view(np.uint8)
    keys = np.zeros((len(codes), max(packed.shape[1], 8)), np.uint8)
    keys[:, : packed.shape[1]] = packed
    flat = keys.view(">u8").astype(np.uint64) if keys.shape[1] == 8 else keys.view(f"V{keys.shape[1]}")
    distinct, outcome = np.unique(flat.ravel(), return_inverse=True)
    example = np.empty(len(distinct), np.intp)
    example[outcome] = np.arange(len(codes))
    return codes[example], outcome


def draw(logs: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` independent outcomes, by number, of normalised log-probabilities."""
    cumulative = np.exp(logs)
    np.cumsum(cumulative, out=cumulative)
    return cumulative.searchsorted(rng.random(count) * cumulative[-1], side="right")
