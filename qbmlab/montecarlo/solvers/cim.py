"""A coherent Ising machine with chaotic amplitude control, for sixteen shots side by side.

dx = (R − 1) x − μ x³ − β e (Jx), and de = −ξ (x² − a) e, where a = α + ρ tanh(δ (E − E_best)) and ξ = Γ (t − t_c).

Fields add h × the mean |x| to Jx, so that they keep their balance with the couplings at any amplitude. As couplings to
one more spin they would set the scale of J, and a penalty model's constraints would be too faint to feel.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import eigsh

from qbmlab.core.lanes import LANES, aligned, any_lane, convert, kernel, load, store, where
from qbmlab.core.model import Terms
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import DONE, STOP, hashed, run_blocks
from qbmlab.montecarlo.couplings import (
    Backlog,
    Couplings,
    field_at,
    lay_out,
    new_backlog,
    refresh,
    settle,
    spread_change,
)
from qbmlab.montecarlo.moves.spins import REFRESH_EVERY
from qbmlab.montecarlo.noise import METROPOLIS, Noise, fill_uniform, new_noise, reseed

# The published values suit integer Wishart couplings whose lowest eigenvalue is about −60,000, so J is scaled to that.
PUBLISHED_SCALE = 6e4
_TIME_STEP, _SATURATION, _BOOST, _SHARPNESS = 0.00625, 0.5, 5.0, 10.0  # dt, μ, ρ, δ
_PATIENCE, _NOISE, _LARGEST_ERROR = 2000.0, 0.5, 32.0
_NOISE_EVERY = 16


class Dynamics(NamedTuple):
    num_steps: int
    pump: float
    coupling: float
    target_amplitude: float
    feedback_rate: float


def run_machine(
    ising: Terms, machine: Dynamics, count: int, key: np.uint64, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """The best signs that each shot saw, and whether its amplitudes stayed finite. Progress counts a step of a shot."""
    model = lay_out(ising)
    lowest, highest = _spectral_range(ising, model.unit)
    strongest_field = float(np.abs(ising.linear).max(initial=0)) / model.unit
    lowest = max(lowest, strongest_field - highest) or 1.0
    # Strong fields shorten the steps, and the feedback that a shot gets goes as the square of its time.
    machine = machine._replace(feedback_rate=machine.feedback_rate * max(strongest_field / lowest, 1) ** 2)
    blocks = -(-count // LANES)
    best, sizes = aligned((blocks, len(ising.linear)), model.linear.dtype), aligned((blocks,), model.linear.dtype)

    def task(first: int, last: int, signal: np.ndarray) -> None:
        work, draws = aligned((5, len(ising.linear)), model.linear.dtype), aligned((len(ising.linear),), np.float32)
        _run(
            model,
            machine,
            PUBLISHED_SCALE / lowest,
            max(highest, strongest_field),
            key,
            first,
            last,
            work,
            draws,
            new_backlog(model),
            new_noise(METROPOLIS),
            best,
            sizes,
            signal,
        )

    run_blocks(task, blocks, 3 * blocks * machine.num_steps * model.sweep_nanoseconds, progress)
    spins = np.concatenate(best.mT)[:count].astype(np.int8)
    return spins, np.isfinite(sizes.ravel()[:count])


def _spectral_range(terms: Terms, unit: float) -> tuple[float, float]:
    """−(the lowest eigenvalue of J), at which the first mode starts to grow, and the highest."""
    if not terms.quadratic.any():
        return 0.0, 0.0
    size = len(terms.linear)
    matrix = terms.coupling_matrix() / unit
    if size <= 300:
        values = np.linalg.eigvalsh(matrix @ np.eye(size))
    else:
        start = np.random.default_rng(0).normal(size=size)
        values = eigsh(matrix, 2, which="BE", v0=start, tol=1e-2, return_eigenvectors=False)
    # Rounded, so that the last bits of a threaded library cannot change a chaotic trajectory.
    return float(f"{-values.min():.4g}"), float(f"{values.max():.4g}")


@kernel
def _run(
    model: Couplings,
    machine: Dynamics,
    scale: float,
    highest: float,
    key: np.uint64,
    first: int,
    last: int,
    work: np.ndarray,
    draws: np.ndarray,
    backlog: Backlog,
    noise: Noise,
    best: np.ndarray,
    sizes: np.ndarray,
    signal: np.ndarray,
) -> None:
    amplitudes, errors, inputs, signs, fields = work[0], work[1], work[2], work[3], work[4]
    gain, zero = machine.coupling * scale, convert(0.0, work)
    for block in range(first, last):
        reseed(noise, hashed(key, block))
        fill_uniform(noise.state, draws)
        for site in range(len(signs)):
            start = 1e-3 * (convert(load(draws, site), work) - 0.5)
            store(amplitudes, site, start)
            store(errors, site, 1.0)
            store(signs, site, where(start < 0.0, zero - 1.0, 1.0))
            store(best[block], site, load(signs, site))
        energy, least, age, idle, total = zero, zero + np.inf, zero, zero, zero
        stiffest = zero + gain * highest
        magnitudes = zero
        for step in range(machine.num_steps):
            if signal[STOP]:
                return
            if step % REFRESH_EVERY == 0:
                refresh(model, signs, fields, backlog)
                energy = zero
                for site in range(len(signs)):
                    energy += 0.5 * load(signs, site) * (load(fields, site) + model.linear[site])
            if step % _NOISE_EVERY == 0:
                fill_uniform(noise.state, draws)
                for site in range(len(signs)):
                    kick = _NOISE * _NOISE_EVERY**0.5 * machine.coupling * (convert(load(draws, site), work) - 0.5)
                    store(amplitudes, site, load(amplitudes, site) + kick)
            # Euler steps overflow when they outrun the fastest mode, so a shot shortens its own where it must.
            dt = 2.0 / (stiffest + abs(machine.pump - 1))
            dt = where(dt < _TIME_STEP, dt, _TIME_STEP)
            excess = _SHARPNESS * scale * where(least < energy, energy - least, 0.0)
            target = machine.target_amplitude + _BOOST * where(
                excess < 1.0, excess, 1.0
            )  # tanh, as good as a step here
            refresh(model, amplitudes, inputs, backlog)
            field_excess = magnitudes / len(signs) - 1.0  # the inputs hold each field once
            magnitudes = zero
            waiting, change, stiffest, summed, total = 0, zero, zero, zero, zero
            for site in range(len(signs)):
                x, error = load(amplitudes, site), load(errors, site)
                felt = load(inputs, site) + field_excess * model.linear[site]
                x += dt * (x * (machine.pump - 1 - _SATURATION * x * x) - gain * error * felt)
                # From the new x: with the old one the feedback lags, and large problems score a point lower.
                factor = 1.0 - dt * machine.feedback_rate * age * (x * x - target)
                error = error * where(factor < 0.5, zero + 0.5, factor)  # e stays positive
                error = where(error < _LARGEST_ERROR, error, _LARGEST_ERROR)
                store(amplitudes, site, x)
                store(errors, site, error)
                total += x * x
                magnitudes += where(x < 0.0, 0.0 - x, x)
                rate, summed = 3 * _SATURATION * x * x, summed + error
                stiffest = where(stiffest < rate, rate, stiffest)
                sign = load(signs, site)
                flipped = x * sign < 0.0
                if any_lane(flipped):
                    field = field_at(model, fields, backlog, waiting, change, site)
                    change = where(flipped, -2.0 * sign, 0.0)
                    energy += change * field
                    store(signs, site, sign + change)
                    waiting = spread_change(model, fields, backlog, waiting, site, change)
            if waiting:
                settle(model, fields, backlog, waiting)
            stiffest += gain * highest / len(signs) * summed
            improved = energy < least - 1e-6
            if any_lane(improved):
                least = where(improved, energy, least)
                for site in range(len(signs)):
                    store(best[block], site, where(improved, load(signs, site), load(best[block], site)))
            idle = where(improved, zero, idle + dt)
            age, idle = where(idle < _PATIENCE, age + dt, 0.0), where(idle < _PATIENCE, idle, 0.0)
            signal[DONE] += LANES
        store(sizes, block, total)
