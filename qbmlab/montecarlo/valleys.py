"""The deepest valleys known of an Ising model.

Chains that agree with each other may all have missed a valley. So some are started in the deepest that is known,
and whenever a far deeper one turns up they are started there afresh. If it matters they stay, and the chains then
disagree until they have really mixed.
"""

import numpy as np
from scipy.stats import median_abs_deviation

from qbmlab.core.lanes import LANES
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import stream_key
from qbmlab.montecarlo.couplings import energies, lay_out
from qbmlab.montecarlo.graphs import components, satisfying_state
from qbmlab.montecarlo.importance import follow
from qbmlab.montecarlo.moves.spins import random_spins
from qbmlab.montecarlo.populations.base import Path
from qbmlab.montecarlo.populations.ising import IsingPopulation
from qbmlab.montecarlo.populations.spins import SpinPopulation
from qbmlab.montecarlo.solvers.anneal import SweepSchedule, anneal, flip_range, geometric
from qbmlab.montecarlo.solvers.search import search, search_ladder

_FIRST_SWEEPS, _QUENCH_SWEEPS = 128, 8
_SEARCH_CHAINS, _SEARCH_RUNGS = 8, 8
_KEPT = LANES
_JUMP_TARGETS = 4  # valleys to which jumps lead from the deepest
_OUTLIER = 3.0  # in standard deviations of the depths that the chains visit


class Valleys:
    """`floors` are the lowest distinct local minima found, deepest first.

    `is_single` if one state satisfies every coupling and every field. The model is then a ferromagnet in disguise,
    on which cluster updates mix quickly at any temperature, and there is nothing to look for.
    """

    def __init__(self, population: IsingPopulation, rng: np.random.Generator) -> None:
        self._population = population
        self._ising = ising = population.ising._replace(offset=0.0)
        self._rng = rng
        self._has_searched = False
        self._share = 0.0
        ground_state = satisfying_state(ising) if population.has_cluster_updates else None
        self.is_single = ground_state is not None
        if ground_state is not None:
            self.floors = ground_state[None]
            return
        self._model = lay_out(ising)
        hot, cold = flip_range(ising, 0.5, 0.01)
        self._coldest = min(cold, 1e4 * hot)
        self.floors = np.empty((0, len(ising.linear)), np.int8)
        with Progress("Looking for valleys") as progress:
            starts = random_spins(rng, _KEPT, len(ising.linear))
            self._descend(starts, geometric(hot, self._coldest, _FIRST_SWEEPS), progress)
            self._descend(self._behind_barriers(progress), np.full(_QUENCH_SWEEPS, self._coldest), progress)

    def seed(self, chains: np.ndarray) -> None:
        """Restart a quarter of the chains at the deepest floor and a quarter at the next ones, on every rung."""
        seeded = chains[: len(chains) // 2]
        floors = np.maximum(np.arange(len(seeded)) - len(seeded) // 2, 0) % len(self.floors)
        self._population.restart(seeded.ravel(), np.repeat(self.floors[floors], chains.shape[1], axis=0))
        if self._share:
            self._population.add_cluster_moves(self._jumps(), self._share)

    def allow_cluster_moves(self, share: float) -> None:
        """Give the population its cluster moves, with jumps between these valleys, unless it has this share already."""
        if share != self._share:
            self._share = share
            self._population.add_cluster_moves(self._jumps(), share)

    def deepened_by(self, visited: np.ndarray, search_sweeps: int, progress: Progress) -> bool:
        """Quench the states that the chains `visited`; and once, given `search_sweeps`, search for others.

        Says whether that found a valley which is deeper than any known, and stands out from those visited.
        """
        if self.is_single:
            return False
        known = energies(self._ising, self.floors[:1])[0]
        quench = np.full(_QUENCH_SWEEPS, self._coldest)
        depths = self._descend(visited.copy(), quench, progress)
        if search_sweeps and not self._has_searched:
            self._has_searched = True
            starts = random_spins(self._rng, _SEARCH_CHAINS, visited.shape[1])
            ladder, each = search_ladder(self._ising, _SEARCH_RUNGS), search_sweeps // (_SEARCH_CHAINS * _SEARCH_RUNGS)
            self._descend(search(self._ising, starts, ladder, each, self._rng, progress).states, quench, progress)
        deepest = energies(self._ising, self.floors[:1])[0]
        usual = np.median(depths) - _OUTLIER * median_abs_deviation(depths, scale="normal")
        return bool(self._population.beta * (min(known, usual) - deepest) > 1)

    def _behind_barriers(self, progress: Progress) -> np.ndarray:
        """States that annealing is unlikely to reach: the two uniform ones, and the deepest floor relaxed around
        each of its most strongly held spins, pinned the other way. That finds the valley behind a big-M constraint."""
        size = len(self._ising.linear)
        hubs = np.argsort(-self._ising.largest_fields(), kind="stable")[: _KEPT - 2]
        pins = np.zeros((len(hubs), size), np.int8)
        pins[np.arange(len(hubs)), hubs] = -self.floors[0, hubs]
        held = SpinPopulation(self._ising, np.tile(self.floors[0], (len(hubs), 1)), 0.0, pins)
        cold = np.full(_QUENCH_SWEEPS, self._coldest)
        follow(held, Path(cold, cold), stream_key(self._rng), progress)
        return np.concatenate([held.states, np.full((1, size), 1, np.int8), np.full((1, size), -1, np.int8)])

    def _jumps(self) -> list[np.ndarray]:
        """Sets of spins to flip: each component of the graph, and each part in which two valleys differ."""
        differences = self.floors[1 : 1 + _JUMP_TARGETS] != self.floors[0]
        sets: dict[bytes, np.ndarray] = {}
        for among in [np.ones(self.floors.shape[1], bool), *differences]:
            spins = np.flatnonzero(among)
            component = components(self._ising, among)[spins]
            order = np.argsort(component, kind="stable")
            parts = np.split(spins[order], np.flatnonzero(np.diff(component[order])) + 1)
            sets |= {part.tobytes(): part for part in parts if len(part) > 1}
        return list(sets.values())

    def _descend(self, states: np.ndarray, betas: np.ndarray, progress: Progress) -> np.ndarray:
        """Anneal `states` in place, and keep the best as floors. Returns their energies."""
        anneal(self._model, states, SweepSchedule(betas, len(betas)), stream_key(self._rng), progress)
        known = np.concatenate([self.floors, states])
        depths = energies(self._ising, known)
        # Valleys of one depth are not told apart, which also merges a state with its mirror image.
        self.floors = known[np.unique(depths, return_index=True)[1][:_KEPT]]
        return depths[-len(states) :]
