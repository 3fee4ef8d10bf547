"""The temperature of a set of samples, from any sampler."""

import math
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import dimod
import numpy as np
import scipy.sparse
from scipy.special import chdtrc, fdtrc

from qbmlab.core.estimate import Estimate
from qbmlab.core.logs import boltzmann
from qbmlab.core.model import Terms, read_model, read_samples
from qbmlab.core.rows import unique_rows
from qbmlab.exact.basis import all_energies, numbers_of
from qbmlab.montecarlo.couplings import energies

MOST_ENUMERATED = 20
_BEYOND_CHANCE = 1e-5
_CHUNK = 2**16  # numbers handled at a time, to stay in cache


@dataclass(frozen=True)
class Temperature:
    """What `effective_beta` found.

    Attributes:
        beta: The local β, by maximum pseudolikelihood; infinite if every sample is a local minimum.
        fit: A p-value for "these are independent samples of some one temperature". Below 0.001, none fits.
            Up to 20 spins it tests the whole distribution, and beyond only single flips. NaN if there
            are too few samples to tell.
        global_beta: The β with the samples' mean energy. It parts from `beta` out of equilibrium.
        kl: KL(samples ‖ Gibbs at `global_beta`). These two are None beyond 20 spins.
    """

    beta: Estimate
    fit: float
    global_beta: Estimate | None
    kl: float | None
    variables: tuple[Hashable, ...] = field(repr=False)

    def __repr__(self) -> str:
        local = repr(self.beta) if math.isfinite(self.beta) else f"unbounded ({_why_unbounded(self.beta)})"
        whole = "" if self.global_beta is None else f", global_beta={self.global_beta!r}, kl={self.kl:.2g}"
        verdict = " (no temperature fits)" if self.fit < 1e-3 else ""
        return f"Temperature(beta={local}{whole}, fit={self.fit:.2g}{verdict})"


def effective_beta(bqm: dimod.BinaryQuadraticModel, sampleset: dimod.SampleSet) -> Temperature:
    """The inverse temperature at which `sampleset` looks drawn from e^(−βE), and how well any does.

    Errors assume that the reads are independent. Samples may be aggregated and in any column order.
    """
    model = read_model(bqm)
    if not model.ising.largest_fields().any():
        raise ValueError("bqm gives every state the same energy, so its samples have no temperature")
    ising, unit, spins, counts = _normalised(model.ising, *read_samples(sampleset, model.variables))
    costs = _half_flip_costs(ising, spins)
    local = _pseudolikelihood(costs, counts)
    if math.isinf(local):
        warnings.warn(f"the effective beta is unbounded: {_why_unbounded(local)}", stacklevel=2)
    if len(model.variables) <= MOST_ENUMERATED:
        overall, kl, fit = _whole_fit(all_energies(ising), numbers_of(spins), counts)
    else:
        overall, kl, fit = None, None, _local_fit(costs, spins, counts, local)
    local, *scaled = (Estimate(beta / unit, beta.error / unit) for beta in (local, overall) if beta is not None)
    return Temperature(local, fit, scaled[0] if scaled else None, kl, tuple(model.variables))


def _normalised(ising: Terms, spins: np.ndarray, counts: np.ndarray) -> tuple[Terms, float, np.ndarray, np.ndarray]:
    """The model in units of its largest field, that unit, and the distinct samples with their counts."""
    rows, outcome = unique_rows((spins > 0).view(np.uint8))
    unit = float(ising.largest_fields().max(initial=0)) or 1.0
    scaled = Terms(ising.linear / unit, ising.rows, ising.cols, ising.quadratic / unit, 0.0)
    return scaled, unit, 2 * rows.view(np.int8) - 1, np.bincount(outcome, counts)


def compare(ising: Terms, spins: np.ndarray, counts: np.ndarray, beta: float) -> tuple[bool, float]:
    """Whether the samples could be independent draws at `beta`, and the β that suits them best.

    A miss must be both beyond chance and large enough to matter: 1% in β, or 5e-4 in KL.
    """
    ising, unit, spins, counts = _normalised(ising, spins, counts)
    target, total = beta * unit, counts.sum()
    if spins.shape[1] <= MOST_ENUMERATED:
        levels, states = all_energies(ising), numbers_of(spins)
        logs = _gibbs_logs(levels, target)
        excess, freedom = _pearson(np.exp(logs), np.bincount(states, counts, len(logs)))
        fits = freedom < 1 or chdtrc(freedom, excess) > _BEYOND_CHANCE or excess - freedom < 1e-3 * total
        weights = np.exp(logs)
        shift = float(counts @ levels[states] / total - weights @ levels)
        spread = float(weights @ (levels - weights @ levels) ** 2)
        # The last term allows a few excitations where even one was unlikely.
        fits &= abs(shift) <= 4.5 * math.sqrt(spread / total) + 0.01 * target * spread + 6 / total
        return bool(fits), float(_whole_fit(levels, states, counts)[0]) / unit if not fits and levels.any() else beta
    costs = _half_flip_costs(ising, spins)
    scores, information = _flip_scores(costs, target)
    curvature = float(counts @ information)
    fits = (
        abs(counts @ scores) <= 4.5 * math.sqrt(max(counts @ scores**2, 2 * curvature)) + 0.01 * target * curvature + 6
    )
    local = _pseudolikelihood(costs, counts)
    fits &= not min(_repeat_fit(ising, spins, counts, target), _local_fit(costs, spins, counts, local)) < _BEYOND_CHANCE
    return bool(fits), float(local) / unit


def _repeat_fit(ising: Terms, spins: np.ndarray, counts: np.ndarray, beta: float) -> float:
    """Pearson's test that the states which recur do so in the right ratios, as between valleys.

    Half of the draws choose the states and the other half test them, so that the choice biases nothing.
    """
    choosing = np.random.default_rng(0).binomial(counts.astype(int), 0.5)
    common = choosing >= 3
    if np.count_nonzero(common) < 2:
        return 1.0
    shares = np.exp(_gibbs_logs(energies(ising, spins[common]), beta))
    excess, freedom = _pearson(shares, (counts - choosing)[common])
    return float(chdtrc(freedom, excess)) if freedom else 1.0


def _why_unbounded(beta: float) -> str:
    return f"every sample is a local {'minimum' if beta > 0 else 'maximum'}"


def _half_flip_costs(ising: Terms, spins: np.ndarray) -> np.ndarray:
    """c = ΔE / 2 for flipping each spin of each sample. Given the others, it keeps its state with odds e^(2βc)."""
    size = spins.shape[1]
    upper = scipy.sparse.coo_array((ising.quadratic, (ising.rows, ising.cols)), shape=(size, size))
    couplings = (upper + upper.T).toarray() if upper.nnz > size**2 / 40 else (upper + upper.T).tocsr()
    costs = np.empty(spins.shape)
    for rows in _chunks(costs, least=64):
        costs[rows] = -(spins[rows] * ((couplings @ spins[rows].T.astype(float)).T + ising.linear))
    costs[np.abs(costs) < 1e-15] = 0  # fields that cancel, but for rounding
    return costs


def _chunks(table: np.ndarray, least: int = 1) -> list[slice]:
    step = max(_CHUNK // table.shape[1], least)
    return [slice(start, start + step) for start in range(0, len(table), step)]


def _root(slope_and_curvature: Callable[[float], tuple[float, float]], beta: float = 0.0) -> float:
    """Where a falling slope crosses zero: Newton's steps, kept inside the bracket found so far."""
    low, high = -math.inf, math.inf
    for _ in range(500):
        slope, curvature = slope_and_curvature(beta)
        low, high = (beta, high) if slope > 0 else (low, beta)
        step = slope / curvature if curvature > 0 else math.copysign(1 + abs(beta), slope)
        if abs(step) <= 1e-7 * abs(beta) + 1e-12:
            return beta + step
        beta = beta + step if low < beta + step < high else (low + high) / 2
    return beta


def _flip_scores(costs: np.ndarray, beta: float) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's first derivative of the log-pseudolikelihood in β, and minus its second."""
    scores, information = np.empty(len(costs)), np.empty(len(costs))
    for rows in _chunks(costs):
        pull = np.tanh(beta * costs[rows])
        unexplained = costs[rows] * (1 - pull)
        scores[rows] = unexplained.sum(axis=1)
        information[rows] = np.vecdot(unexplained, costs[rows] * (1 + pull))
    return scores, information


def _pseudolikelihood(costs: np.ndarray, counts: np.ndarray) -> Estimate:
    if costs.min() >= 0 or costs.max() <= 0:
        return Estimate(math.inf if costs.min() >= 0 else -math.inf, math.inf)
    latest: list[np.ndarray] = []

    def derivatives(beta: float) -> tuple[float, float]:
        latest[:] = _flip_scores(costs, beta)
        return float(counts @ latest[0]), float(counts @ latest[1])

    # A sixteenth of the samples finds the neighbourhood of the root for a sixteenth of the work.
    guess = _pseudolikelihood(costs[::16], counts[::16]) if costs.size > _CHUNK and len(costs) > 16 else 0.0
    beta = _root(derivatives, float(guess) if math.isfinite(guess) else 0.0)
    scores, curvature = latest[0], float(counts @ latest[1])
    # A few reads cannot show their own spread. Counting each coupling from both its ends about doubles it.
    spread = max(float(counts @ scores**2), curvature * (1 if counts.sum() >= 30 else 2))
    return Estimate(beta, math.sqrt(spread) / curvature)


def _whole_fit(levels: np.ndarray, states: np.ndarray, counts: np.ndarray) -> tuple[Estimate, float, float]:
    """The maximum-likelihood β, the KL divergence from it, and Pearson's test of it."""
    total = counts.sum()
    mean = float(counts @ levels[states] / total)

    def derivatives(beta: float) -> tuple[float, float]:
        weights = np.exp(_gibbs_logs(levels, beta))
        excess = weights @ (levels - mean)
        return float(excess), float(weights @ (levels - mean - excess) ** 2)

    for sign, edge in ((1, levels.min()), (-1, levels.max())):
        if (np.abs(levels[states] - edge) < 1e-13).all():
            ground = np.abs(levels - edge) < 1e-13
            beta, logs = (
                Estimate(sign * math.inf, math.inf),
                np.where(ground, -math.log(ground.sum()), -math.inf),
            )
            break
    else:
        root = _root(derivatives)
        beta, logs = Estimate(root, 1 / math.sqrt(total * derivatives(root)[1])), _gibbs_logs(levels, root)
    kl = max(float(counts @ (np.log(counts / total) - logs[states]) / total), 0.0)
    excess, freedom = _pearson(np.exp(logs), np.bincount(states, counts, len(logs)))
    freedom -= math.isfinite(beta)
    if freedom < 1:
        return beta, kl, 1.0 if kl < 1e-9 else math.nan
    return beta, kl, float(chdtrc(freedom, excess))


def _pearson(shares: np.ndarray, observed: np.ndarray) -> tuple[float, int]:
    """χ² and its degrees of freedom. States are pooled, rarest first, until each cell expects enough draws."""
    total, order = observed.sum(), np.argsort(shares, kind="stable")
    least = max(10, total**0.5 / 4)
    running = total * np.cumsum(shares[order])
    cuts = [0]
    while (cut := int(running.searchsorted(least + (running[cuts[-1] - 1] if cuts[-1] else 0))) + 1) < len(order):
        cuts.append(cut)
    if len(cuts) > 1 and total - running[cuts[-1] - 1] < least:
        cuts.pop()
    expected, seen = total * np.add.reduceat(shares[order], cuts), np.add.reduceat(observed[order], cuts)
    return float(((seen - expected) ** 2 / np.maximum(expected, 1e-300)).sum()), len(cuts) - 1


def _gibbs_logs(levels: np.ndarray, beta: float) -> np.ndarray:
    return boltzmann(levels if beta >= 0 else -levels, abs(beta))[0]


def _local_fit(costs: np.ndarray, spins: np.ndarray, counts: np.ndarray, beta: float) -> float:
    """Hotelling's test that one β explains the flips in weak and strong fields, and all along the model."""
    total = counts.sum()
    if not math.isfinite(beta) or total < 40:
        return math.nan
    parts = np.array_split(np.arange(costs.shape[1]), 4)
    scale = 1 / math.sqrt(np.mean(costs[:: 1 + len(costs) // 64] ** 2) or 1)
    moments, slopes = np.empty((len(costs), 7)), np.zeros(7)
    for rows in _chunks(costs):
        cost = costs[rows]
        pull, size = np.tanh(beta * cost), np.abs(cost) * scale
        probes = [cost / (1 + size) ** 2, cost * size / (1 + size), spins[rows]]
        for terms, out in (
            (1 - pull, moments[rows]),
            (cost * (1 - pull**2), by_row := np.empty((len(cost), 7))),
        ):
            weighted = terms * cost
            columns = [weighted[:, part[0] : part[-1] + 1].sum(axis=1) for part in parts]
            out[:] = np.stack(columns + [np.vecdot(terms, probe) for probe in probes], axis=1)
        slopes += counts[rows] @ by_row
    # Remove from each moment the part that refitting β would absorb.
    moments -= np.outer(moments[:, :4].sum(axis=1), slopes / slopes[:4].sum())
    mean = counts @ moments / total
    variances, axes = np.linalg.eigh((moments - mean).T * counts @ (moments - mean) / (total - 1))
    useful = variances > 1e-9 * variances.max()
    rank = int(useful.sum())
    flips = float(counts @ (costs < 0).sum(axis=1))
    if not rank or flips < 200:
        return math.nan
    distance = total * float(((mean @ axes[:, useful]) ** 2 / variances[useful]).sum())
    return float(fdtrc(rank, total - rank, distance * (total - rank) / (rank * (total - 1))))
