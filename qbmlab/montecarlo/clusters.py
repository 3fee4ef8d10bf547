"""Flips of small, tightly bound clusters, which single-spin moves take exponentially long to turn over.

The clusters are fixed in advance: merge spins along the strongest couplings first, and keep every set
that forms on the way. Flipping a fixed set undoes itself, so the usual acceptance rule applies.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from qbmlab.core.lanes import LANES, any_lane, convert, kernel, load, store, where
from qbmlab.core.model import Terms
from qbmlab.montecarlo.couplings import Couplings, spread_change
from qbmlab.montecarlo.noise import next_lanes
from qbmlab.montecarlo.spins import Walkers

LARGEST = 12
TIGHT = 0.6  # β|J| below which single flips cross a coupling easily enough


class Clusters(NamedTuple):
    """Cluster c has the spins `members[starts[c]:starts[c + 1]]`, and likewise the couplings inside it."""

    starts: np.ndarray
    members: np.ndarray
    bond_starts: np.ndarray
    bond_ends: np.ndarray  # (bonds, 2)
    bond_weights: np.ndarray

    @property
    def nanoseconds(self) -> float:
        return 4.0 * len(self.members)


def no_clusters(model: Couplings) -> Clusters:
    start, empty = np.zeros(1, np.uint32), np.empty(0, np.uint32)
    return Clusters(start, empty, start, empty.reshape(0, 2), np.empty(0, model.linear.dtype))


def tight_clusters(ising: Terms, model: Couplings, beta: float) -> Clusters:
    """The clusters worth flipping at `beta`. A dense model has none: no few couplings outweigh the rest."""
    strength = np.abs(ising.quadratic) * (0.0 if len(model.matrix) else beta)
    tight = np.flatnonzero(strength > TIGHT)
    if not len(tight):
        return no_clusters(model)
    tight = tight[np.argsort(-strength[tight], kind="stable")]
    cluster_of: dict[int, list[int]] = {}
    starts = [0]
    members: list[int] = []
    for i, j in zip(ising.rows[tight].tolist(), ising.cols[tight].tolist(), strict=True):
        first, second = cluster_of.get(i, [i]), cluster_of.get(j, [j])
        if first is not second and len(first) + len(second) <= LARGEST:
            merged = first + second
            cluster_of.update(dict.fromkeys(merged, merged))
            members += merged
            starts.append(len(members))
    # A coupling is inside the clusters that hold both of its ends.
    holds = csr_array((np.ones(len(members), np.int8), members, starts), (len(starts) - 1, len(ising.linear))).T.tocsr()
    inside = holds[ising.rows].multiply(holds[ising.cols]).tocsc()
    return Clusters(
        np.array(starts, np.uint32),
        np.array(members, np.uint32),
        inside.indptr.astype(np.uint32),
        np.c_[ising.rows[inside.indices], ising.cols[inside.indices]].astype(np.uint32),
        (ising.quadratic[inside.indices] / model.unit).astype(model.linear.dtype),
    )


@kernel
def flip_clusters(model: Couplings, clusters: Clusters, walkers: Walkers, group: int) -> None:
    """Offer a flip to each cluster in turn."""
    spins, fields, noise = walkers.spins[group], walkers.fields[group], walkers.noise
    beta = convert(load(walkers.betas, group), spins)
    gained = convert(0.0, spins)
    for cluster in range(len(clusters.starts) - 1):
        first, last = clusters.starts[cluster], clusters.starts[cluster + 1]
        rise = convert(0.0, spins)
        for k in range(first, last):
            rise -= 2.0 * load(spins, clusters.members[k]) * load(fields, clusters.members[k])
        # The fields count each inner coupling from both ends, yet it does not change.
        for k in range(clusters.bond_starts[cluster], clusters.bond_starts[cluster + 1]):
            pair = load(spins, clusters.bond_ends[k, 0]) * load(spins, clusters.bond_ends[k, 1])
            rise += 4.0 * clusters.bond_weights[k] * pair
        allowance, noise.left[0] = next_lanes(noise, noise.left[0], LANES)
        accepted = beta * rise <= convert(allowance, spins)
        if any_lane(accepted):
            gained += where(accepted, rise, 0.0)
            for k in range(first, last):
                site = clusters.members[k]
                change = where(accepted, -2.0 * load(spins, site), 0.0)
                store(spins, site, load(spins, site) + change)
                spread_change(model, fields, walkers.backlog, 0, site, change)
    store(walkers.energies, group, load(walkers.energies, group) + convert(gained, np.float64))
