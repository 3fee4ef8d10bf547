"""The environment of an annealer."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import exprel

from qbmlab.annealing.schedule import in_ghz
from qbmlab.core import checks


@dataclass(frozen=True, kw_only=True)
class OhmicBath:
    """An Ohmic bath on each qubit's Z, with S(ω) = 2π η ω e^(−|ω|/ω_c) / (1 − e^(−ħω/kT))."""

    temperature_mk: float = 16.0
    eta: float = 1e-2
    cutoff_ghz: float = 4.0

    def __post_init__(self) -> None:
        in_ghz(self.temperature_mk)
        checks.number("eta", self.eta, minimum=0)
        checks.number("cutoff_ghz", self.cutoff_ghz, minimum=0, strict=True)

    def rate(self, drop_ghz: np.ndarray) -> np.ndarray:
        """S in 1/ns, for a transition that gives the bath `drop_ghz`."""
        kt = in_ghz(self.temperature_mk)
        return 4 * math.pi**2 * self.eta * kt * np.exp(-np.abs(drop_ghz) / self.cutoff_ghz) / exprel(-drop_ghz / kt)

    @property
    def largest_rate(self) -> float:
        return float(self.rate(np.linspace(0, 2 * self.cutoff_ghz, 50)).max())
