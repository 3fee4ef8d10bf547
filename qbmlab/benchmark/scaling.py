"""How the time to solution grows with the size of a problem (Rønnow et al., Science 345, 420, 2014)."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qbmlab.benchmark.intervals import FEW_INSTANCES, quantile_interval, widened_tail
from qbmlab.benchmark.metrics import time_to_solution
from qbmlab.benchmark.pools import Pools, Race
from qbmlab.benchmark.settings import Space
from qbmlab.core import checks
from qbmlab.core.runtime import generator

_RESAMPLES = 1000
_MOST_WRITTEN_OUT = 1e9
_NEVER = 1e300  # a time that stands for ∞ where quantiles are interpolated


@dataclass(frozen=True, repr=False)
class Scaling:
    """What `scaling` found. Intervals are 95%, and a time is infinite if too many instances were never solved.

    Attributes:
        table: By `solver` and `num_variables`: `tts` with its interval from `low` to `high`, the best `setting`,
            the number of `instances`, and `at_edge`: whether no shorter, or no longer, run was tried.
        exponents: With a row for each solver: the `exponent` b of tts ∝ 10^(b × variables), `low` and `high`.
        notes: What limits these figures.
    """

    table: pd.DataFrame
    exponents: pd.DataFrame
    quantile: float
    resource: str
    notes: list[str]

    def to_markdown(self) -> str:
        """Both tables, rounded."""
        blocks = []
        for header, *rows in self._cells():
            lines = [
                header,
                ["---"] * len(header),
                *([re.sub(r"([\\|*<`\[])", r"\\\1", cell) for cell in row] for row in rows),
            ]
            blocks.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
        return "\n\n".join([*blocks, *self.notes])

    def to_latex(self) -> str:
        """Both tables, rounded. They need the package booktabs."""
        frames = (pd.DataFrame(rows, columns=header) for header, *rows in self._cells())
        text = "\n".join(frame.to_latex(index=False, escape=True) for frame in frames)
        return text.replace("∞", r"$\infty$") + "".join(f"% {note}\n" for note in self.notes)

    def __repr__(self) -> str:
        tables = (pd.DataFrame(rows, columns=header).to_string(index=False) for header, *rows in self._cells())
        return "\n\n".join([*tables, "\n".join(self.notes)]).rstrip()

    def _cells(self) -> list[list[list[str]]]:
        name = "Median" if self.quantile == 0.5 else f"{self.quantile:g} quantile of"
        times = [["Solver", "Variables", f"{name} TTS ({self.resource})", "95% interval", "Best setting"]]
        for row in self.table.itertuples():
            setting = ", ".join(f"{key}={value}" for key, value in row.setting.items()) + (
                " (edge)" if row.at_edge else ""
            )
            times.append([str(row.solver), str(row.num_variables), *_rounded(row.tts, row.low, row.high), setting])
        exponents = [["Solver", "Exponent (decades a variable)", "95% interval"]]
        exponents += [[str(solver), *_rounded(*numbers)] for solver, numbers in self.exponents.iterrows()]
        return [times, exponents]


def _rounded(*numbers: float) -> list[str]:
    value, low, high = map(_three_digits, numbers)
    return [value, f"{low} to {high}"]


def _three_digits(number: float) -> str:
    text = f"{number:.3g}"
    if 1e3 <= abs(float(text)) < _MOST_WRITTEN_OUT:
        return f"{float(text):,.0f}"
    return text.replace("inf", "∞").replace("nan", "?")


def scaling(
    results: pd.DataFrame,
    parameters: Sequence[str] | None = None,
    *,
    quantile: float = 0.5,
    resource: str = "resource",
    target_gap: float | None = None,
    maximize: bool = False,
    seed: int | None = None,
) -> Scaling:
    """A quantile over instances of the time to solution, at the best setting for each size, and its exponent.

    A read that costs t and succeeds with chance p has TTS = t × max(1, ln 0.01 / ln(1 − p)), plus the overhead of one
    call if the resource is a time. Runs that are too long make small problems look slow, and so flatten the curve;
    the result says where the best run length lies at the edge of those tried. The exponent's interval is from
    resampling each size's instances, and choosing the best setting again.

    Args:
        results: As for `window_sticker`, with a column `num_variables`.
        quantile: 0.5 for the median instance, and more for harder ones.
        parameters, resource, target_gap, maximize, seed: As for `window_sticker`.

    >>> reads = pd.DataFrame({"instance": [0, 1], "num_variables": [10, 20], "resource": [5, 500], "energy": 0})
    >>> scaling(reads.assign(optimum=0)).exponents["exponent"].round(3).tolist()
    [0.2]
    """
    if not 0 < checks.number("quantile", quantile) < 1:
        raise ValueError(f"quantile must be between 0 and 1, got {quantile!r}")
    race = Race.of(results, parameters, resource, "success", target_gap, maximize=maximize, may_use_seconds=True)
    if np.isnan(race.sizes).any():
        raise ValueError("results needs a column 'num_variables', with the size of every instance")
    rng = generator(seed)
    notes = race.notes
    rows, exponents = [], {}
    for solver, pools in race.pools.items():
        sizes = np.unique(race.sizes[pools.was_run])  # a slow solver may be spared the largest
        points = [_at_size(pools, pools.was_run & (race.sizes == size), quantile, rng) for size in sizes]
        own = pd.DataFrame([point.row for point in points]).assign(solver=solver, num_variables=sizes.astype(int))
        exponents[solver] = _exponent(own, np.array([point.resampled for point in points]))
        notes += _cautions(solver, own, np.array([np.count_nonzero(race.sizes == size) for size in sizes]))
        rows.append(own)
    columns = ["solver", "num_variables", "tts", "low", "high", "setting", "instances", "at_edge"]
    table = pd.concat(rows, ignore_index=True)[columns]
    fits = pd.DataFrame(exponents.values(), pd.Index(exponents, name="solver"), ["exponent", "low", "high"])
    return Scaling(table, fits, quantile, race.resource, notes)


class _Point(NamedTuple):
    row: dict[str, Any]
    resampled: np.ndarray


def _at_size(pools: Pools, instances: np.ndarray, quantile: float, rng: np.random.Generator) -> _Point:
    costs = pools.reads.costs[instances].T
    is_run = np.isfinite(costs)
    chances = pools.mean_values()[instances].T
    times = time_to_solution(chances, np.where(is_run, costs, 1)) + pools.reads.overheads[instances].T
    by_setting = _quantiles(times, quantile)
    best = int(by_setting.argmin())
    low, high = quantile_interval(times, quantile, 0, np.inf)
    lengths = pd.DataFrame(np.where(is_run, costs, np.nan)).median(axis=1)
    is_solved = bool(np.isfinite(by_setting[best]))
    space = Space(pools.settings)
    row = {
        "tts": by_setting[best],
        "low": low.min(),
        "high": high.min(),
        "setting": space.keywords(space.points[best]) if is_solved else {},
        "instances": times.shape[1],
        "at_edge": is_solved and not lengths.min() < lengths[best] < lengths.max(),
    }
    draws = rng.integers(times.shape[1], size=(_RESAMPLES, times.shape[1]))
    return _Point(row, np.min([_quantiles(own[draws], quantile) for own in times], axis=0))


def _quantiles(times: np.ndarray, quantile: float) -> np.ndarray:
    found = np.quantile(np.minimum(times, _NEVER), quantile, axis=-1)
    return np.where(found > _NEVER**0.5, np.inf, found)


def _exponent(table: pd.DataFrame, resampled: np.ndarray) -> tuple[float, float, float]:
    """The slope of a line through the logarithms of the finite times, and its interval."""
    is_finite = np.isfinite(table["tts"]).to_numpy()
    table = table[is_finite]
    if len(table) < 2:
        return np.nan, np.nan, np.nan
    offsets = (table["num_variables"] - table["num_variables"].mean()).to_numpy()
    weights = offsets / (offsets @ offsets)
    exponent = float(weights @ np.log10(table["tts"]))
    count = table["instances"].min()
    if count < 2:
        return exponent, np.nan, np.nan
    is_lost = np.isinf(resampled[is_finite])
    slopes = weights @ np.log10(np.where(is_lost, 1, resampled[is_finite]))
    # A resample in which a size is unsolved has no slope, and counts against whichever end it would move.
    slopes[is_lost.any(axis=0)] = exponent
    lows = np.where(is_lost[offsets < 0].any(axis=0), -np.inf, slopes)
    highs = np.where(is_lost[offsets > 0].any(axis=0), np.inf, slopes)
    tail = widened_tail(count)
    return exponent, np.quantile(lows, tail, method="lower"), np.quantile(highs, 1 - tail, method="higher")


def _cautions(solver: Hashable, table: pd.DataFrame, available: np.ndarray) -> list[str]:
    """`available` is how many instances of each size any solver was run on."""
    is_unsolved = np.isinf(table["tts"])
    is_open = np.isinf(table["high"]) & ~is_unsolved
    cautions = [
        (table["at_edge"], "the best run length is at the edge of those tried, so the time and exponent may be wrong"),
        (is_unsolved, "too few instances were solved, so the exponent leaves that out and may be too small"),
        (table["instances"] < available, "some instances were not run, and are left out"),
        ((table["instances"] < FEW_INSTANCES) | is_open, "there are too few instances for reliable intervals"),
    ]
    return [
        f"For {solver or 'the solver'} at {checks.listing(table['num_variables'][where].tolist())} variables, {text}."
        for where, text in cautions
        if where.any()
    ]
