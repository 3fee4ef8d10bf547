"""What an annealer is asked to do, s(t) and g(t), and the A, B and g that follow in time.

Solvers work in u = t / (the whole time), so that one spectrum serves an anneal of any length.
"""

import itertools
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from qbmlab.annealing.schedule import Schedule, crossings, given_or_default
from qbmlab.core import checks
from qbmlab.core.model import Model, Terms
from qbmlab.core.samples import read_states

NS_PER_US = 1e3
_SLACK = 1 + 1e-9


class Timeline:
    """At the points `u`: the annealer's `s`, `a` and `b`, and the `gain` on the fields. All are linear in between."""

    a: np.ndarray
    b: np.ndarray

    def __init__(self, schedule: Schedule, pace: np.ndarray, gains: np.ndarray | None = None) -> None:
        """`pace` has rows of (u, s), and `gains` rows of (u, g)."""
        self.schedule = schedule
        self.u, self.s = (
            (schedule.s, schedule.s) if pace is schedule.pace and not schedule.is_paced else _passing(schedule.s, pace)
        )
        self._pace = pace
        self.corners = pace[:, 0]
        self.gain = np.ones(len(self.u))
        if gains is not None:
            self.corners = np.union1d(self.corners, gains[:, 0])
            more = np.union1d(self.u, gains[:, 0])
            self.u, self.s, self.gain = more, self.s_at(more), np.interp(more, *gains.T)
        self.a, self.b = (schedule.a, schedule.b) if self.s is schedule.s else schedule.at(self.s)
        self.has_gain = bool((self.gain != 1).any())

    def at(self, u: Any) -> tuple[Any, Any]:
        """A and B."""
        return np.interp(u, self.u, self.a), np.interp(u, self.u, self.b)

    def s_at(self, u: Any) -> Any:
        return np.interp(u, self.u, self.s)

    def gain_at(self, u: Any) -> Any:
        return np.interp(u, self.u, self.gain)

    def crossings(self, values: np.ndarray) -> np.ndarray:
        """Each u at which `values`, given at the points, reach zero."""
        return crossings(self.u, values)

    @property
    def pauses(self) -> list[tuple[float, float]]:
        """From which u to which."""
        stays = (list(points) for _, points in itertools.groupby(self._pace.tolist(), key=lambda point: point[1]))
        return [(points[0][0], points[-1][0]) for points in stays if points[-1][0] > points[0][0]]

    @property
    def needs_a_state(self) -> bool:
        """Whether it starts where no field picks the state."""
        return bool(self.s[0] == 1 or self.a[0] == 0)


def _passing(knots: np.ndarray, pace: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """u and s at each corner of the `pace`, and wherever it passes one of the schedule's `knots`."""
    u, s = np.concatenate([*(_leg(knots, start, end) for start, end in itertools.pairwise(pace)), pace[-1:]]).T
    is_distinct = np.append(np.diff(u) > 0, True)  # a fast quench can outrun the rounding of u
    return u[is_distinct], s[is_distinct]


def _leg(knots: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The points (u, s) of a straight leg at which it passes the schedule's `knots`, with its start."""
    low, high = sorted([start[1], end[1]])
    passed = knots[(knots > low + 1e-13) & (knots < high - 1e-13)]
    s = np.append(start[1], passed if start[1] < end[1] else passed[::-1])
    shares = (s - start[1]) / ((end[1] - start[1]) or 1)
    return np.column_stack([start[0] + shares * (end[0] - start[0]), s])


class Protocol(NamedTuple):
    timeline: Timeline
    time_ns: float
    start: np.ndarray | None  # ±1 in the model's order, for a reverse anneal

    @classmethod
    def of(
        cls,
        model: Model,
        schedule: Schedule | None,
        usual_ns: float,
        *,
        time_ns: float | None = None,
        annealing_time: float | None = None,
        anneal_schedule: Any = None,
        h_gain_schedule: Any = None,
        initial_state: Any = None,
    ) -> "Protocol":
        """From Ocean's keywords, whose times are in µs."""
        schedule = given_or_default(schedule)
        durations = {"time_ns": time_ns, "annealing_time": annealing_time, "anneal_schedule": anneal_schedule}
        if len(given := [name for name, value in durations.items() if value is not None]) > 1:
            raise ValueError(f"give only one of {checks.listing(given)}, since each sets the anneal's time")
        pace = schedule.pace
        if anneal_schedule is not None:
            if schedule.is_paced:
                raise ValueError("give anneal_schedule, or a schedule that pauses or quenches, but not both")
            pace = _points("anneal_schedule", anneal_schedule, "s")
            if ((pace[:, 1] < 0) | (pace[:, 1] > 1)).any():
                raise ValueError(f"anneal_schedule must keep s from 0 to 1, got {reprlib.repr(anneal_schedule)}")
            time_ns = NS_PER_US * float(pace[-1, 0])
            pace = pace / [pace[-1, 0], 1]
        elif annealing_time is not None:
            time_ns = NS_PER_US * checks.number("annealing_time", annealing_time, minimum=0)
        time_ns = checks.number("time_ns", usual_ns if time_ns is None else time_ns, minimum=0)
        timeline = Timeline(schedule, pace, None if h_gain_schedule is None else _gains(h_gain_schedule, time_ns))
        return cls(timeline, time_ns, starting_state(timeline, initial_state, model))


def _points(name: str, given: Any, second: str) -> np.ndarray:
    try:
        points = np.array(given, float)
    except (TypeError, ValueError):
        points = np.empty(0)
    is_table = points.ndim == 2 and points.shape[1] == 2 and len(points) > 1 and np.isfinite(points).all()
    if not is_table or points[0, 0] != 0 or (np.diff(points[:, 0]) <= 0).any():
        raise ValueError(f"{name} must be pairs [t in µs, {second}] whose t rises from 0, got {reprlib.repr(given)}")
    return points


def _gains(h_gain_schedule: Any, time_ns: float) -> np.ndarray:
    points = _points("h_gain_schedule", h_gain_schedule, "gain")
    if points[-1, 0] * NS_PER_US > time_ns * _SLACK:
        raise ValueError(f"h_gain_schedule lasts {points[-1, 0]:g} µs, but the anneal only {time_ns / NS_PER_US:g} µs")
    return np.column_stack([np.minimum(points[:, 0] * NS_PER_US / time_ns, 1), points[:, 1]])


def starting_state(timeline: Timeline, initial_state: Any, model: Model) -> np.ndarray | None:
    if initial_state is None:
        if timeline.needs_a_state:
            raise ValueError("an anneal that starts at s = 1, or where A = 0, needs initial_state")
        return None
    if not timeline.needs_a_state:
        raise ValueError("initial_state needs an anneal_schedule that starts at s = 1, or where A = 0")
    if not isinstance(initial_state, Mapping):
        raise ValueError(f"initial_state must map each variable to its value, got {reprlib.repr(initial_state)}")
    return read_states("initial_state", dict(initial_state), model.variables)[0]


def with_gain(ising: Terms, gain: float) -> Terms:
    return ising._replace(linear=gain * ising.linear)
