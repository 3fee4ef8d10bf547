"""Classical heuristics for low energies: simulated annealing and parallel tempering."""

import math
import reprlib
from collections.abc import Callable, Hashable, Sequence
from time import perf_counter_ns
from typing import Any

import dimod
import numpy as np

from qbmlab.core import checks
from qbmlab.core.model import Terms, read_model
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import generator, num_threads, stream_key
from qbmlab.montecarlo.couplings import lay_out
from qbmlab.montecarlo.solvers.anneal import MOST_KNOTS, SweepSchedule, anneal, flip_range, geometric
from qbmlab.montecarlo.solvers.search import search, search_ladder
from qbmlab.samplers.base import Sampler, starting_spins, to_sampleset

_SCHEDULE_TYPES = ("linear", "geometric", "custom")
_COLDEST = 1e300


def default_beta_range(bqm: dimod.BinaryQuadraticModel) -> list[float]:
    """The annealer's default range: every flip has even odds at first, and the cheapest 1% in all at last.

    Args:
        bqm: The model.

    Returns:
        The first and the last β.

    Example:
        >>> import dimod, qbmlab as ql
        >>> pair = dimod.BQM({"a": 0.5}, {"ab": -1}, 0, "SPIN")
        >>> hot, cold = ql.default_beta_range(pair)
        >>> bool(0 < hot < 1 < cold)
        True
    """
    return _default_range(read_model(bqm).ising)


def _default_range(ising: Terms) -> list[float]:
    return list(flip_range(ising, 0.5, 0.01))


class SimulatedAnnealingSampler(Sampler):
    """Simulated annealing, with neal's arguments, defaults and meaning.

    Example:
        >>> import dimod, qbmlab as ql
        >>> pair = dimod.BQM({"a": 0.5}, {"ab": -1}, 0, "SPIN")
        >>> reads = ql.SimulatedAnnealingSampler().sample(pair, num_reads=20, seed=0)
        >>> reads.first.sample == {"a": -1, "b": -1}
        True

    References:
        Kirkpatrick, Gelatt and Vecchi, Science 220, 671 (1983).
    """

    @property
    def parameters(self) -> dict[str, list[str]]:
        return super().parameters | {"beta_schedule_type": ["beta_schedule_options"]}

    @property
    def properties(self) -> dict[str, Any]:
        return {"beta_schedule_options": _SCHEDULE_TYPES}

    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        beta_range: Sequence[float] | None = None,
        num_reads: int | None = None,
        num_sweeps: int | None = None,
        num_sweeps_per_beta: int = 1,
        beta_schedule_type: str = "geometric",
        seed: int | None = None,
        interrupt_function: Callable[[], bool] | None = None,
        beta_schedule: Sequence[float] | None = None,
        initial_states: Any = None,
        initial_states_generator: str = "random",
        randomize_order: bool = False,
        proposal_acceptance_criteria: str = "Metropolis",
    ) -> dimod.SampleSet:
        """Anneal `num_reads` independent walkers, and return where each ends.

        Args:
            bqm: The model.
            beta_range: The first and last β. The default follows the model's scale.
            num_reads: One, or one for each of `initial_states`, by default.
            num_sweeps: Passes over all the spins; 1000 by default.
            num_sweeps_per_beta: Sweeps at each β of the schedule.
            beta_schedule_type: "geometric", "linear", or "custom" to follow `beta_schedule`.
            interrupt_function: Called once for each finished read; if it returns True, that read is the last.
            initial_states: Samples to start from. `initial_states_generator` makes up any shortfall:
                "random", "tile", or "none" to refuse.
            randomize_order: Pick each spin at random, with replacement, instead of in turn.
            proposal_acceptance_criteria: "Metropolis" or "Gibbs".
            seed: For the random numbers.

        `info["resource"]` is the number of sweeps in one read. As in neal, the columns are sorted by label.
        """
        began = perf_counter_ns()
        model, rng = read_model(bqm), generator(seed)
        spins = starting_spins(model, num_reads, initial_states, initial_states_generator, rng)
        if interrupt_function and not callable(interrupt_function):
            raise ValueError(f"interrupt_function must be callable, got {interrupt_function!r}")
        rule = proposal_acceptance_criteria
        rule = rule.capitalize() if isinstance(rule, str) else rule
        checks.choice("proposal_acceptance_criteria", rule, ("Metropolis", "Gibbs"))
        hold = checks.integer("num_sweeps_per_beta", num_sweeps_per_beta)
        if checks.choice("beta_schedule_type", beta_schedule_type, _SCHEDULE_TYPES) == "custom":
            knots = _custom_schedule(beta_schedule, beta_range, num_sweeps, hold)
            num_steps = len(knots)
        elif beta_schedule is not None:
            raise ValueError(f"beta_schedule needs beta_schedule_type='custom', got {beta_schedule_type!r}")
        else:
            beta_range = _default_range(model.ising) if beta_range is None else beta_range
            knots, num_steps = _smooth_schedule(beta_schedule_type, beta_range, num_sweeps, hold)
        plan = SweepSchedule(knots, num_steps, hold, rule == "Gibbs", bool(randomize_order))
        couplings, key = lay_out(model.ising), stream_key(rng)

        prepared = perf_counter_ns()
        batch = plan.reads_per_block * num_threads() if interrupt_function else len(spins)
        with Progress("Annealing", len(spins) * num_steps * hold) as progress:
            for first in range(0, len(spins), batch):
                reads = range(first, min(first + batch, len(spins)))
                anneal(couplings, spins[first : reads.stop], plan, key, progress, first)
                last = next((read for read in reads if interrupt_function()), None) if interrupt_function else None
                if last is not None:
                    spins = spins[: last + 1]
                    break
        sampled = perf_counter_ns()

        info = {
            "beta_range": beta_range,
            "beta_schedule_type": beta_schedule_type,
            "resource": num_steps * hold,
        }
        sampleset = to_sampleset(model, spins, info, _neals_order(bqm))
        sampleset.info["timing"] = {
            "preprocessing_ns": prepared - began,
            "sampling_ns": sampled - prepared,
            "postprocessing_ns": perf_counter_ns() - sampled,
        }
        return sampleset


Neal = SimulatedAnnealingSampler


def _neals_order(bqm: dimod.BinaryQuadraticModel) -> list[Hashable]:
    try:
        return sorted(bqm.variables)
    except TypeError:
        return list(bqm.variables)


def _betas(name: str, values: Any, count: int | None = None, *, strict: bool = False) -> np.ndarray:
    try:
        betas = np.array(values, dtype=float)
    except (TypeError, ValueError):
        betas = np.empty(0)
    if count is None:  # a schedule may end in a quench
        betas = np.minimum(betas, _COLDEST)
    valid = np.isfinite(betas) & (betas > 0 if strict else betas >= 0)
    if betas.ndim != 1 or not len(betas) or len(betas) != (count or len(betas)) or not valid.all():
        raise ValueError(
            f"{name} must be {count or 'a list of'} {'finite ' if count else ''}numbers {'>' if strict else '>='} 0, "
            f"got {reprlib.repr(values)}"
        )
    return betas


def _smooth_schedule(shape: str, beta_range: Any, num_sweeps: Any, hold: int) -> tuple[np.ndarray, int]:
    total = checks.integer("num_sweeps", 1000 if num_sweeps is None else num_sweeps, minimum=0)
    if total % hold:
        raise ValueError(f"num_sweeps must be a multiple of num_sweeps_per_beta={hold}, got {total}")
    num_steps = total // hold
    ends = _betas("beta_range", beta_range, 2, strict=shape == "geometric" and num_steps != 1)
    if num_steps <= 1:
        return ends[1:], num_steps
    return ends if shape == "linear" else geometric(ends[0], ends[1], min(num_steps, MOST_KNOTS)), num_steps


def _custom_schedule(beta_schedule: Any, beta_range: Any, num_sweeps: Any, hold: int) -> np.ndarray:
    betas = _betas("beta_schedule", beta_schedule)
    if num_sweeps not in (None, len(betas) * hold):
        raise ValueError(f"num_sweeps must be None or {len(betas) * hold} for this beta_schedule, got {num_sweeps!r}")
    if beta_range is not None and (_betas("beta_range", beta_range, 2) != betas[[0, -1]]).any():
        raise ValueError(f"beta_range must be None or the ends of beta_schedule, got {beta_range!r}")
    return betas


class ParallelTemperingSampler(Sampler):
    """Parallel tempering as a solver. For samples at one temperature, use `BoltzmannSampler`.

    Example:
        >>> import dimod, qbmlab as ql
        >>> pair = dimod.BQM({"a": 0.5}, {"ab": -1}, 0, "SPIN")
        >>> reads = ql.ParallelTemperingSampler().sample(pair, num_reads=20, seed=0)
        >>> reads.first.sample == {"a": -1, "b": -1}
        True

    References:
        Hukushima and Nemoto, J. Phys. Soc. Jpn. 65, 1604 (1996).
    """

    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        *,
        num_reads: int | None = None,
        num_sweeps: int = 1000,
        num_replicas: int | None = None,
        beta_range: Sequence[float] | None = None,
        hot_percent: float | None = None,
        cold_percent: float | None = None,
        initial_states: Any = None,
        initial_states_generator: str = "random",
        seed: int | None = None,
    ) -> dimod.SampleSet:
        """Run `num_reads` independent ladders of replicas, and return the best state that each has seen.

        The ladder is geometric. By default it spans the temperatures at which the model freezes.

        Args:
            bqm: The model.
            num_reads: One, or one for each of `initial_states`, by default.
            num_sweeps: Metropolis sweeps of every replica; neighbours may swap after each.
            num_replicas: Rungs of the ladder; by default about √(spins), from 8 to 64.
            beta_range: The hottest and coldest β.
            hot_percent, cold_percent: Instead of `beta_range`, the chance in percent of the dearest flip
                on the hottest rung and of the cheapest ones on the coldest (Bernal Neira et al.).
                Give either, and the other is 50 or 1.
            initial_states: Where each read's coldest replica starts, as for `SimulatedAnnealingSampler`.
            initial_states_generator: As there.
            seed: For the random numbers.

        `info["resource"]` is sweeps × replicas, `info["ladder"]` the values of β, and
        `info["swap_rates"]` how often each pair of neighbours traded places.
        """
        model, rng = read_model(bqm), generator(seed)
        spins = starting_spins(model, num_reads, initial_states, initial_states_generator, rng)
        num_sweeps = checks.integer("num_sweeps", num_sweeps, minimum=0)
        if num_replicas is None:
            num_replicas = 8 * min(max(round(math.sqrt(len(model.variables)) / 8), 1), 8)
        num_replicas = checks.integer("num_replicas", num_replicas)
        checks.fits_in_memory(f"num_replicas={num_replicas}", 1024 * num_replicas, "use fewer")
        ladder = _ladder(model.ising, num_replicas, beta_range, hot_percent, cold_percent)
        with Progress("Tempering", len(spins) * num_sweeps) as progress:
            found = search(model.ising, spins, ladder, num_sweeps, rng, progress)
        attempts = len(spins) * ((num_sweeps + 1 - np.arange(num_replicas - 1) % 2) // 2)
        rates = (attempts - found.rejections) / np.maximum(attempts, 1)
        info = {
            "resource": num_sweeps * num_replicas,
            "ladder": ladder.tolist(),
            "swap_rates": rates.tolist(),
        }
        return to_sampleset(model, found.states, info)


def _ladder(ising: Terms, rungs: int, beta_range: Any, hot_percent: Any, cold_percent: Any) -> np.ndarray:
    if hot_percent is None and cold_percent is None:
        if beta_range is None:
            return search_ladder(ising, rungs)
        ends = list(_betas("beta_range", beta_range, 2, strict=True))
    elif beta_range is not None:
        raise ValueError(f"give beta_range or hot_percent and cold_percent, not both; got beta_range={beta_range!r}")
    else:
        ends = list(
            flip_range(ising, _chance("hot_percent", hot_percent, 50), _chance("cold_percent", cold_percent, 1))
        )
    return geometric(min(ends), max(ends), rungs)


def _chance(name: str, percent: Any, default: float) -> float:
    if percent is not None and not 0 < checks.number(name, percent) < 100:
        raise ValueError(f"{name} must be a percentage between 0 and 100, got {percent!r}")
    return (default if percent is None else percent) / 100
