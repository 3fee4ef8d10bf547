"""Exact states beside the usual recipes, and the waits that a user notices."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import dimod
import scipy.linalg
import scipy.special
from qiskit.quantum_info import SparsePauliOp

import qbmlab as ql
from benchmarks.models import glass
from benchmarks.timing import duration, timed, versus


def by_dimod(bqm):
    return scipy.special.logsumexp(-dimod.ExactSolver().sample(bqm).record.energy)


def by_expm(bqm):
    terms = [("ZZ", edge, bias) for edge, bias in bqm.quadratic.items()]
    terms += [term for v, bias in bqm.linear.items() for term in (("Z", [v], bias), ("X", [v], -1))]
    rho = scipy.linalg.expm(-SparsePauliOp.from_sparse_list(terms, len(bqm.variables)).to_matrix().real)
    return rho / rho.trace()


def exact():
    for size in (10, 20):
        bqm = glass(size, field=1)
        pair = timed(lambda bqm=bqm: ql.gibbs_state(bqm).log_z)[0], timed(partial(by_dimod, bqm))[0]
        yield {"Work": f"ln Z of {size} spins", "Against": "dimod's ExactSolver", **versus(*pair)}
    for size in (6, 10, 12):
        bqm = glass(size, field=1)
        peer = timed(partial(by_expm, bqm))[0]
        for call in (ql.gibbs_state, ql.gibbs_distribution):
            mine = timed(partial(call, bqm, 1, 1))[0]
            yield {
                "Work": f"`{call.__name__}`, {size} qubits",
                "Against": "Qiskit and SciPy's expm",
                **versus(mine, peer),
            }


def in_new_process(code, **environment):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | environment, capture_output=True)
    return duration(time.perf_counter() - start)


def moving(control, *values):
    values = itertools.cycle(values)
    return duration(timed(lambda: setattr(control, "value", next(values)))[0])


def latency():
    yield {"Wait": "Start Python and `import qbmlab`", "Time": in_new_process("import qbmlab")}
    for sampler in ("SimulatedAnnealingSampler", "BoltzmannSampler"):
        code = f"import dimod, qbmlab; qbmlab.{sampler}().sample(dimod.generators.ran_r(1, 40, seed=0) / 10)"
        with tempfile.TemporaryDirectory() as empty:
            for state in ("compiling", "compiled"):
                yield {
                    "Wait": f"First sample of `{sampler}`, {state}",
                    "Time": in_new_process(code, NUMBA_CACHE_DIR=empty),
                }
    panel = ql.panels.gibbs(glass(10, field=1))
    yield {"Wait": "Gibbs panel, 10 spins, Γ = 0", "Time": moving(panel.controls["temperature"], 1, 2)}
    yield {"Wait": "The same, moving Γ at T = 1", "Time": moving(panel.controls["gamma"], 1, 1.1)}
    panel.controls["temperature"].value = 0.1
    yield {"Wait": "The same at its slowest: T = 0.1, Γ = 3", "Time": moving(panel.controls["gamma"], 2.9, 3)}
