"""Recorded settings as points in a space: distances, averages and smooth paths. Categories are never averaged."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd


class Space:
    """Each number is placed from 0 to 1, on a logarithmic scale if it spans a decade; anything else is a category."""

    def __init__(self, settings: pd.DataFrame) -> None:
        self.settings, self.names = settings, list(settings.columns)
        self.points, self.is_number = np.zeros(settings.shape), np.zeros(len(self.names), bool)
        self._axes: list[Any] = []
        for k, name in enumerate(self.names):
            values = settings[name].tolist()
            self.is_number[k] = all(
                isinstance(v, Real) and not isinstance(v, bool) and np.isfinite(float(v)) for v in values
            )
            if self.is_number[k]:
                numbers = np.array(values, float)
                is_log = numbers.min() > 0 and numbers.max() >= 10 * numbers.min()
                scaled = np.log(numbers) if is_log else numbers
                self._axes.append((is_log, scaled.min(), np.ptp(scaled), not (numbers % 1).any()))
                self.points[:, k] = (scaled - scaled.min()) / (np.ptp(scaled) or 1)
            else:
                self.points[:, k] = pd.factorize(settings[name], use_na_sentinel=False)[0]
                self._axes.append({int(code): value for code, value in zip(self.points[:, k], values, strict=True)})

    def keywords(self, point: np.ndarray) -> dict[str, Any]:
        """The setting at a point, with its own values if it is a recorded one. Unset keywords are left out."""
        recorded, found = np.flatnonzero((self.points == point).all(axis=1)), {}
        for name, is_number, axis, place in zip(self.names, self.is_number, self._axes, point, strict=True):
            if len(recorded):
                value = self.settings[name].iloc[recorded[:1]].tolist()[0]
            elif is_number:
                value = axis[1] + axis[2] * place
                value = float(f"{np.exp(value) if axis[0] else value:.6g}")
                value = round(value) if axis[3] else value
            else:
                value = axis[int(place)]
            if value is not None and value == value:
                # A gap elsewhere in its column turns a whole number into a float.
                found[name] = int(value) if isinstance(value, float) and value.is_integer() and not is_number else value
        return found

    def nearest(self, point: np.ndarray, allowed: np.ndarray) -> int:
        apart = np.where(self.is_number, (self.points - point) ** 2, 100.0 * (self.points != point)).sum(axis=1)
        return int(np.where(allowed, apart, np.inf).argmin())

    def average(self, points: np.ndarray) -> np.ndarray:
        """The mean of numbers, and the commonest of categories."""
        return np.array(
            [
                column.mean() if is_number else np.bincount(column.astype(int)).argmax()
                for is_number, column in zip(self.is_number, points.T, strict=True)
            ]
        )

    def smooth(self, budgets: np.ndarray, points: np.ndarray, at: np.ndarray) -> np.ndarray:
        """A path of settings by budget with its numbers made smooth, at the budgets `at`."""
        result = points[np.abs(np.log(at)[:, None] - np.log(budgets)).argmin(axis=1)]
        for k in np.flatnonzero(self.is_number):
            result[:, k] = smooth_curve(budgets, points[:, k], at)
        return result


def smooth_curve(budgets: np.ndarray, values: np.ndarray, at: np.ndarray) -> np.ndarray:
    """A local linear fit in the logarithm of the budget, kept within the values seen."""
    known, places = np.log(budgets), np.clip(np.log(at), np.log(budgets[0]), np.log(budgets[-1]))
    if len(known) < 4:
        return np.interp(places, known, values)
    width = np.ptp(known) / 6
    fitted = [
        np.polyfit(known - place, values, 1, w=np.exp(-(((known - place) / width) ** 2) / 4))[1] for place in places
    ]
    return np.clip(fitted, values.min(), values.max())
