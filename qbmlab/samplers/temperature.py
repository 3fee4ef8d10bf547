"""Getting samples at a given temperature out of anyone's sampler."""

import math
from collections.abc import Mapping
from typing import Any

import dimod
import numpy as np

from qbmlab.core import checks
from qbmlab.core.model import Model, index_of, read_model
from qbmlab.core.samples import read_samples
from qbmlab.montecarlo.solvers.anneal import flip_range, geometric
from qbmlab.samplers.boltzmann import BoltzmannSampler
from qbmlab.samplers.thermometer import compare

_ATTEMPTS, _ENOUGH_TO_CHECK = 7, 1000
_VALLEYS_EVERY = 20  # calls, from the first: a fit changes its model little from one step to the next


class Thermostat:
    """Holds a sampler at β = 1 on the models that it is given, and remembers the scale that did it.

    Options are sent only if `sampler.parameters` lists them, since neal swallows the rest in silence.
    A sampler without `beta` has its own scaling fixed, and the model is rescaled until the temperature
    that is measured is right. Classical samples are always checked, unless they are BoltzmannSampler's.
    """

    def __init__(self, sampler: Any, options: Mapping[str, Any] | None, rng: np.random.Generator) -> None:
        checks.sampler(sampler)
        self.sampler, self.name, self.rng = sampler, type(sampler).__name__, rng
        self.options: dict[Any, Any] = dict(checks.mapping("sampler_options", {} if options is None else options))
        self.frozen = None
        if self.options.keys() & {"frozen_beta", "frozen_gamma"}:
            stated = (
                checks.number(name, self.options.pop(name, None), minimum=0, strict=True)
                for name in ("frozen_beta", "frozen_gamma")
            )
            self.frozen = tuple(stated)
        for name in self.options.keys() - set(sampler.parameters):
            raise TypeError(f"sampler_options has {name!r}, but {self.name} takes {checks.listing(sampler.parameters)}")
        for name in self.options.keys() & {"beta", "gamma"}:
            raise ValueError(f"sampler_options must not set {name!r}: the model decides it")
        self.scale: float | None = None
        self._num_held = 0
        self.carried: dict[str, Any] = {}  # a circuit's last angles, as the start of its next training

    def require_quantum(self, gamma: np.ndarray) -> None:
        """Refuse unless the sampler can give the Gibbs state with these transverse fields, at β = 1."""
        if self.frozen is None and "gamma" not in self.sampler.parameters:
            raise ValueError(
                f"{self.name} has no gamma parameter, and a classical sampler cannot stand in for a transverse field. "
                "Set gamma=0; or, for an annealer, state frozen_beta and frozen_gamma in sampler_options"
            )
        if self.frozen is not None and not np.allclose(gamma, math.prod(self.frozen), rtol=0.01):
            raise ValueError(f"an annealer so frozen can only give gamma={math.prod(self.frozen):.4g} on every qubit")

    def sample(
        self, bqm: dimod.BinaryQuadraticModel, num_reads: int, gamma: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """±1 rows with columns in the order of `bqm.variables`, and how often each was drawn."""
        model = read_model(bqm)
        (spins, counts), column = self._held(bqm, model, num_reads, gamma), index_of(model.variables)
        return spins[:, [column[variable] for variable in bqm.variables]], counts

    def _held(
        self, bqm: dimod.BinaryQuadraticModel, model: Model, num_reads: int, gamma: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        parameters = self.sampler.parameters
        if self.frozen is not None and gamma is not None:
            return self._call(bqm / self.frozen[0], model, {"num_reads": num_reads, "auto_scale": False})
        if gamma is not None or type(self.sampler) is BoltzmannSampler:
            return self._call(bqm, model, {"num_reads": num_reads, "beta": 1.0} | ({"gamma": gamma} if gamma else {}))
        reads = num_reads
        if self.scale is None:
            reads = max(num_reads, _ENOUGH_TO_CHECK)
            largest = float(np.abs(np.append(model.ising.linear, model.ising.quadratic)).max(initial=0))
            self.scale = 1 / largest if "auto_scale" in parameters and largest > 1 else 1.0
        measured = []
        for _ in range(2 if "beta" in parameters else _ATTEMPTS):
            spins, counts = self._call(bqm * self.scale, model, {"num_reads": reads} | self._fixed(model))
            try:
                fits, beta = compare(model.ising, spins, counts, 1.0, valleys=self._num_held % _VALLEYS_EVERY == 0)
            except checks.ConvergenceError as error:
                raise checks.ConvergenceError(
                    f"the samples of {self.name} cannot be checked: the model is too rugged for our own Monte Carlo to "
                    "reach equilibrium, so nothing shows that they weigh its valleys rightly"
                ) from error
            if fits:
                self._num_held += 1
                if counts.sum() > num_reads and "num_reads" not in self.options:
                    counts = self.rng.multivariate_hypergeometric(counts.astype(np.int64), num_reads)
                return spins[counts > 0], counts[counts > 0]
            measured.append(beta)
            if "beta" not in parameters:
                if len(measured) > 2 and all(abs(beta - 1) < 0.1 for beta in measured[-3:]):
                    break  # the temperature is right, so it is the shape that is wrong
                self.scale /= min(max(beta, 1 / 8), 8)
        seen = (
            "its samples fit no one temperature, as when valleys get the wrong weights"
            if abs(measured[-1] - 1) < 0.1
            else "its samples were colder than can be measured"
        )
        if math.isfinite(measured[-1]) and abs(measured[-1] - 1) >= 0.1:
            seen = f"its samples had {measured[-1]:.3g} times the beta asked for"
        raise checks.ConvergenceError(
            f"{self.name} could not be held at the model's temperature in {len(measured)} tries: {seen}. "
            "Give it longer through sampler_options, or use BoltzmannSampler"
        )

    def _fixed(self, model: Model) -> dict[str, Any]:
        """The options that stop a sampler from choosing a temperature of its own."""
        parameters = self.sampler.parameters
        if "beta" in parameters:
            return {"beta": 1.0}
        fixed: dict[str, Any] = {"auto_scale": False, "proposal_acceptance_criteria": "Gibbs"}
        hot = min(flip_range(model.ising, 0.5, 0.01)[0], 0.5)
        if self.options.keys() & {"beta_range", "beta_schedule", "beta_schedule_type", "num_sweeps_per_beta"}:
            return (
                fixed if self.options.keys() & {"beta_range", "beta_schedule"} else fixed | {"beta_range": [hot, 1.0]}
            )
        if "beta_schedule" not in parameters:
            return fixed | {"beta_range": [hot, 1.0]}
        # Cool for half of the sweeps and then hold, so that the samples do not lag behind the schedule.
        sweeps = checks.integer("num_sweeps", self.options.get("num_sweeps", 1000))
        schedule = np.append(geometric(hot, 1.0, sweeps // 2), np.ones(sweeps - sweeps // 2))
        return fixed | {"beta_schedule_type": "custom", "beta_schedule": schedule}

    def _call(
        self, bqm: dimod.BinaryQuadraticModel, model: Model, offered: dict[str, Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        batches: list[tuple[np.ndarray, np.ndarray]] = []
        wanted = 1 if "num_reads" in self.options else offered["num_reads"]
        while wanted > 0:  # a sampler without num_reads is called until it has given enough
            offered |= {"seed": int(self.rng.integers(2**31)), "num_reads": int(wanted)}
            sent = {name: value for name, value in offered.items() if name in self.sampler.parameters} | self.options
            found = self.sampler.sample(bqm, **sent | self.carried)
            batches.append(read_samples(found, model.variables)[:2])
            if "initial_angles" in self.sampler.parameters and "angles" in found.info:
                self.carried = {"initial_angles": found.info["angles"]}
            wanted -= batches[-1][1].sum()
        return np.concatenate([spins for spins, _ in batches]), np.concatenate([counts for _, counts in batches])
