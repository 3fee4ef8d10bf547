"""Annealing schedules: H(s)/h = −(A(s)/2) Σ X + (B(s)/2) E(Z), in GHz."""

import reprlib
from typing import Any

import numpy as np

from qbmlab.core import checks

MK_PER_GHZ = 47.9924


class Schedule:
    """A and B at points `s`, the fraction of the anneal's time, from 0 to 1. They are linear in between."""

    def __init__(self, s: Any, a: Any, b: Any) -> None:
        count = np.size(s)
        self.s, self.a, self.b = (
            checks.table(name, values, (count,)) for name, values in zip("sab", (s, a, b), strict=True)
        )
        if count < 2 or self.s[0] != 0 or self.s[-1] != 1 or (np.diff(self.s) <= 0).any():
            raise ValueError(f"s must rise strictly from 0 to 1, got {reprlib.repr(self.s.tolist())}")
        for place in self.s[(self.a == 0) & (self.b == 0)][:1]:
            raise ValueError(f"a and b must not both be zero, as they are at s={place:g}")
        for values in (self.s, self.a, self.b):
            values.flags.writeable = False

    @classmethod
    def default(cls) -> "Schedule":
        """QuantumAnnealing.jl's approximation of D-Wave hardware."""
        s = np.arange(2001) / 2000
        return cls(s, 6.3664 * np.maximum(1 - s / 0.69, 0) ** 2, 14.5557 * (0.85 * s**2 + 0.15 * s))

    @classmethod
    def linear(cls, a: float = 2.0, b: float = 2.0) -> "Schedule":
        """A falls from `a` and B rises to `b`. The defaults give H = −(1 − s) Σ X + s E."""
        return cls([0, 1], [a, 0], [0, b])

    def at(self, s: Any) -> tuple[Any, Any]:
        """A(s) and B(s)."""
        return np.interp(s, self.s, self.a), np.interp(s, self.s, self.b)

    def pause(self, s: float, fraction: float = 0.5) -> "Schedule":
        """The schedule that holds still at `s` for `fraction` of the whole time, and hurries the rest."""
        s, fraction = _inside("s", s), _inside("fraction", fraction, strict=True)
        before, after = self._split(s)
        times = np.concatenate([(1 - fraction) * before, 1 - (1 - fraction) * (1 - after)])
        return Schedule(times, *self.at(np.concatenate([before, after])))

    def quench(self, s: float, fraction: float = 1e-6) -> "Schedule":
        """The schedule that rushes from `s` to the end in `fraction` of the whole time; with 0, it stops at `s`."""
        s, fraction = _inside("s", s, strict=fraction != 0), _inside("fraction", fraction)
        if s == 0 or fraction == 1:
            raise ValueError(f"a quench needs s above 0 and fraction below 1, got s={s:g} and fraction={fraction:g}")
        before, after = self._split(s)
        after = after[1:] if fraction else after[:0]
        times = np.concatenate(
            [(1 - fraction) * (before / s), 1 - fraction * ((1 - after) / (1 - s if fraction else 1))]
        )
        distinct = np.append(np.diff(times) > 0, True)
        return Schedule(times[distinct], *self.at(np.concatenate([before, after])[distinct]))

    def equilibrium(self, s: float, temperature_mk: float) -> tuple[float, float]:
        """The (beta, gamma) of the Gibbs state at `s`, in the model's units."""
        a, b = self.at(_inside("s", s))
        return float(b / (2 * in_ghz(temperature_mk))), float(a / b) if b else float("inf")

    def freeze_out(self, beta: float, temperature_mk: float) -> float:
        """The first s whose Gibbs state has this `beta`."""
        wanted = 2 * in_ghz(temperature_mk) * checks.number("beta", beta, minimum=0)
        found = self.crossings(self.b - wanted)
        if not len(found):
            low, high = (value / (2 * in_ghz(temperature_mk)) for value in (self.b.min(), self.b.max()))
            raise ValueError(f"beta must be from {low:.4g} to {high:.4g} on this schedule, got {beta}")
        return float(found[0])

    def crossings(self, values: np.ndarray) -> np.ndarray:
        """Each s at which `values`, given at the schedule's points, reach zero."""
        k = np.flatnonzero(np.sign(values[:-1]) != np.sign(values[1:]))
        found = self.s[k] + (self.s[k + 1] - self.s[k]) * values[k] / (values[k] - values[k + 1])
        return np.unique(np.append(found, self.s[:1] if values[0] == 0 else []))

    def __repr__(self) -> str:
        a, b = (f"from {values[0]:.4g} to {values[-1]:.4g} GHz" for values in (self.a, self.b))
        return f"Schedule({len(self.s)} points, A {a}, B {b})"

    def _split(self, s: float) -> tuple[np.ndarray, np.ndarray]:
        return np.append(self.s[self.s < s - 1e-13], s), np.append(s, self.s[self.s > s + 1e-13])


def given_or_default(schedule: Any) -> Schedule:
    if schedule is not None and not isinstance(schedule, Schedule):
        raise ValueError(f"schedule must be a Schedule, got {reprlib.repr(schedule)}")
    return schedule or Schedule.default()


def in_ghz(temperature_mk: Any) -> float:
    return checks.number("temperature_mk", temperature_mk, minimum=0, strict=True) / MK_PER_GHZ


def _inside(name: str, value: Any, strict: bool = False) -> float:
    value = checks.number(name, value, minimum=0, strict=strict)
    if value > 1 or (strict and value == 1):
        raise ValueError(f"{name} must be between 0 and 1, got {value}")
    return value
