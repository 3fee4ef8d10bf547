"""A simulated coherent Ising machine."""

import dimod
import numpy as np

from qbmlab.core import checks
from qbmlab.core.model import read_model
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import generator, stream_key
from qbmlab.montecarlo.solvers.cim import Dynamics, run_machine
from qbmlab.samplers.base import Sampler, count_reads, to_sampleset


class CoherentIsingSampler(Sampler):
    """A coherent Ising machine with chaotic amplitude control (CIM-CAC).

    Example:
        >>> import dimod, qbmlab as ql
        >>> pair = dimod.BQM({"a": 0.5}, {"ab": -1}, 0, "SPIN")
        >>> reads = ql.CoherentIsingSampler().sample(pair, num_reads=20, seed=0)
        >>> reads.first.sample == {"a": -1, "b": -1}
        True

    References:
        Leleu, Yamamoto, McMahon and Aihara, Phys. Rev. Lett. 122, 040607 (2019).
    """

    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        *,
        num_reads: int = 1,
        num_steps: int = 5000,
        pump: float = -33.5,
        coupling: float = 0.00114,
        target_amplitude: float = 1.45,
        feedback_rate: float = 0.088,
        seed: int | None = None,
    ) -> dimod.SampleSet:
        """Each read is one shot, and returns the best signs that its amplitudes passed through.

        `pump`, `coupling`, `target_amplitude` and `feedback_rate` are R, β, α and Γ of Bernal Neira et al., and
        default to their tuned values. J is scaled by its spectrum, so those values mean the same for any model.
        The feedback is made faster where fields are stronger than that spectrum, as in a model with penalties.
        Knapsacks, whose couplings are nearly of rank one, suit it badly.
        `info["resource"]` is `num_steps`.

        Args:
            bqm: The model.
            num_reads: How many samples to return.
            num_steps: Of each trajectory.
            seed: For the random numbers.

        Raises:
            ConvergenceError: A trajectory diverged.
        """
        model, rng = read_model(bqm), generator(seed)
        count = count_reads(num_reads, model)
        checks.fits_in_memory(f"num_reads={count}", 16 * count * len(model.variables), "draw them in batches")
        machine = Dynamics(
            checks.integer("num_steps", num_steps, minimum=0),
            checks.number("pump", pump),
            checks.number("coupling", coupling, minimum=0),
            checks.number("target_amplitude", target_amplitude, minimum=0),
            checks.number("feedback_rate", feedback_rate, minimum=0),
        )
        with Progress("Integrating", count * machine.num_steps) as progress:
            spins, finite = run_machine(model.ising, machine, count, stream_key(rng), progress)
        if not finite.all():
            raise checks.ConvergenceError(
                f"{np.count_nonzero(~finite)} of {count} trajectories diverged; lower coupling or pump"
            )
        return to_sampleset(model, spins, {"resource": machine.num_steps})
