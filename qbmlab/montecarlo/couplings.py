"""An Ising model laid out for the kernels, and the local fields that follow from it."""

import math
from typing import NamedTuple

import numpy as np

from qbmlab.core.lanes import LANES, Lanes, aligned, convert, inlined, kernel, load, scratch, store
from qbmlab.core.model import Terms

BATCH = 8  # changed spins that a dense model applies together, as one small matrix product


class Couplings(NamedTuple):
    """Biases divided by `unit`. Sparse models use compressed rows; dense ones use `matrix`."""

    linear: np.ndarray
    starts: np.ndarray
    neighbours: np.ndarray
    weights: np.ndarray
    matrix: np.ndarray
    unit: float

    @property
    def is_dense(self) -> bool:
        return bool(len(self.matrix))

    @property
    def sweep_nanoseconds(self) -> float:
        """A rough cost of one sweep of all the lanes, good enough to decide on threads."""
        return 20 + 5 * len(self.linear) + 0.3 * len(self.weights) + 0.1 * self.matrix.size


def lay_out(ising: Terms, *, exact_to_beta: float = 0.0, for_lines: bool = False) -> Couplings:
    """The kernels' view of `ising`, in float32 if that is faithful to it up to `exact_to_beta`.

    World lines always take float64 rows.
    """
    size, num_couplings = len(ising.linear), len(ising.quadratic)
    reach = float(ising.largest_fields().max(initial=0))
    dtype = np.float32 if not for_lines and exact_to_beta * reach < 256 and _fits_float32(ising, reach) else np.float64
    unit = math.ldexp(1, math.frexp(reach)[1])  # a power of two, so dividing rounds nothing
    dense = not for_lines and size > 2 * BATCH and num_couplings > 0.15 * size**2
    entries = 0 if dense else 2 * num_couplings
    couplings = Couplings(
        (ising.linear / unit).astype(dtype),
        np.zeros(size + 2, np.uint32),
        np.empty(entries, np.uint32),
        np.empty(entries, dtype),
        np.zeros((size, size) if dense else (0, 0), dtype),
        unit,
    )
    _fill(couplings, ising.rows, ising.cols, ising.quadratic)
    return couplings


def _fits_float32(ising: Terms, reach: float) -> bool:
    sizes = np.abs(np.concatenate([ising.linear, ising.quadratic]))
    sizes = sizes[sizes > 1e-15 * reach]  # anything smaller is rounding left by a change of vartype
    if not len(sizes):
        return True
    # Whole numbers, or the quarters that a QUBO of them gives, must add up exactly.
    if reach >= 2**22 and not (4 * sizes % 1).any():
        return False
    # Biases drawn from a continuous law always include a few tiny ones, which decide nothing.
    largest = sizes.max()
    return bool(sizes.min() > 2**-30 * largest and np.count_nonzero(sizes < 2**-13 * largest) <= len(sizes) / 100)


@kernel
def _fill(model: Couplings, rows: np.ndarray, cols: np.ndarray, quadratic: np.ndarray) -> None:
    starts = model.starts
    if not len(model.matrix):
        for k in range(len(rows)):
            starts[rows[k] + 2] += 1
            starts[cols[k] + 2] += 1
        for i in range(2, len(starts)):
            starts[i] += starts[i - 1]
    for k in range(len(rows)):
        for i, j in ((rows[k], cols[k]), (cols[k], rows[k])):
            if len(model.matrix):
                model.matrix[i, j] = quadratic[k] / model.unit
            else:
                model.neighbours[starts[i + 1]] = j
                model.weights[starts[i + 1]] = quadratic[k] / model.unit
                starts[i + 1] += 1


class Backlog(NamedTuple):
    """Changes to a dense model's spins that the stored fields do not yet include."""

    sites: np.ndarray
    changes: np.ndarray


def new_backlog(model: Couplings) -> Backlog:
    return Backlog(scratch((BATCH,), np.uint32), aligned((BATCH,), model.linear.dtype))


@inlined
def field_at(model: Couplings, fields: np.ndarray, backlog: Backlog, waiting: int, newest: Lanes, site: int) -> Lanes:
    """hᵢ + Σ Jᵢⱼ sⱼ, with the backlog counted. Its `newest` change comes by register, as each move waits for it."""
    field = load(fields, site)
    if waiting:
        for k in range(waiting - 1):
            field += model.matrix[backlog.sites[k], site] * load(backlog.changes, k)
        field += model.matrix[backlog.sites[waiting - 1], site] * newest
    return field


@inlined
def spread_change(
    model: Couplings, fields: np.ndarray, backlog: Backlog, waiting: int, site: int, change: Lanes
) -> int:
    """Tell the neighbours that a spin moved by `change`. Returns how many changes now wait."""
    if not len(model.matrix):
        for k in range(model.starts[site], model.starts[site + 1]):
            neighbour = model.neighbours[k]
            store(fields, neighbour, load(fields, neighbour) + model.weights[k] * change)
        return 0
    backlog.sites[waiting] = site
    store(backlog.changes, waiting, change)
    if waiting + 1 < BATCH:
        return waiting + 1
    settle(model, fields, backlog, BATCH)
    return 0


@kernel
def settle(model: Couplings, fields: np.ndarray, backlog: Backlog, waiting: int) -> None:
    """Apply the backlog. Written out eightfold so that the changes stay in registers."""
    changes, sites, matrix = backlog.changes, backlog.sites, model.matrix
    for k in range(waiting, BATCH):
        store(changes, k, 0.0)
    a, b, c, d = load(changes, 0), load(changes, 1), load(changes, 2), load(changes, 3)
    e, f, g, h = load(changes, 4), load(changes, 5), load(changes, 6), load(changes, 7)
    ja, jb, jc, jd = matrix[sites[0]], matrix[sites[1]], matrix[sites[2]], matrix[sites[3]]
    je, jf, jg, jh = matrix[sites[4]], matrix[sites[5]], matrix[sites[6]], matrix[sites[7]]
    for i in range(len(matrix)):
        half = load(fields, i) + ja[i] * a + jb[i] * b + jc[i] * c + jd[i] * d
        store(fields, i, half + je[i] * e + jf[i] * f + jg[i] * g + jh[i] * h)


@kernel
def refresh(model: Couplings, spins: np.ndarray, fields: np.ndarray, backlog: Backlog) -> None:
    """Compute every field afresh, which also clears the rounding that updates have piled up."""
    for site in range(len(spins)):
        store(fields, site, model.linear[site])
    waiting = 0
    for site in range(len(spins)):
        waiting = spread_change(model, fields, backlog, waiting, site, load(spins, site))
    if waiting:
        settle(model, fields, backlog, waiting)


def energies(terms: Terms, samples: np.ndarray) -> np.ndarray:
    """The float64 energy of each row of int8 `samples`."""
    totals = np.empty((-(-len(samples) // LANES), LANES))
    _energies(terms, np.ascontiguousarray(samples), np.zeros((samples.shape[1], LANES), np.int8), totals)
    return totals.ravel()[: len(samples)]


@kernel
def _energies(terms: Terms, samples: np.ndarray, columns: np.ndarray, totals: np.ndarray) -> None:
    for block in range(len(totals)):
        for lane in range(min(LANES, len(samples) - block * LANES)):
            for site in range(len(columns)):
                columns[site, lane] = samples[block * LANES + lane, site]
        total = convert(0.0, totals)
        for site in range(len(columns)):
            total += terms.linear[site] * convert(load(columns, site), totals)
        for k in range(len(terms.quadratic)):
            product = load(columns, terms.rows[k]) * load(columns, terms.cols[k])
            total += terms.quadratic[k] * convert(product, totals)
        store(totals, block, total + terms.offset)
