"""The coherent Ising machine beside cim-optimizer, and the statistics beside resampling."""

import contextlib
import io
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from cim_optimizer.CAC import CIM_CAC_GPU
from dwave.samplers import SteepestDescentSolver

import qbmlab as ql
from benchmarks.timing import duration, timed, versus
from qbmlab.montecarlo.solvers.cim import PUBLISHED_SCALE


def by_cim_optimizer(bqm):
    """Its own kernel, with the same published parameters and the same scaling of J."""
    couplings = np.zeros((len(bqm.variables),) * 2)
    for (u, v), bias in bqm.quadratic.items():
        couplings[u, v] = couplings[v, u] = -bias
    couplings *= PUBLISHED_SCALE / np.linalg.eigvalsh(couplings)[-1]
    options = {
        "time_step": 0.00625,
        "r": -33.5,
        "alpha": 1.45,
        "beta": 0.00114,
        "gamma": 0.088,
        "mu": 0.5,
        "rho": 5,
        "tau": 2000,
        "noise": 0.5,
    }
    with contextlib.redirect_stdout(io.StringIO()):
        return bqm.energies(CIM_CAC_GPU(5000, couplings, 100, **options)[0])


def mean(values):
    return repr(ql.Estimate(np.mean(values), np.std(values, ddof=1) / np.sqrt(len(values))))


def cim():
    sample, runs = partial(ql.CoherentIsingSampler().sample, num_reads=100, seed=0), []
    for instance in (ql.wishart(50, seed=seed) for seed in range(5)):
        (mine, found), (peer, theirs) = (
            timed(partial(sample, instance.bqm), 0.2),
            timed(partial(by_cim_optimizer, instance.bqm), 0),
        )
        runs.append((mine, peer, found.record.energy.mean() / instance.optimum, theirs.mean() / instance.optimum))
    mine, peer, ours, theirs = np.transpose(runs)
    yield {
        "Work": "N = 50, mean of 100 shots, 5 instances",
        "Against": "cim-optimizer",
        **versus(mine.mean(), peer.mean()),
        "Scores": f"{mean(ours)} and {mean(theirs)}",
    }
    large = [ql.wishart(100, seed=seed) for seed in range(20)]
    descend = partial(SteepestDescentSolver().sample, num_reads=100, seed=0)
    ours, theirs = ([solve(each.bqm).first.energy / each.optimum for each in large] for solve in (sample, descend))
    yield {
        "Work": "N = 100, best of 100 shots, 20 instances",
        "Against": "steepest descent",
        "qbmlab": "",
        "Peer": "",
        "Ratio": "",
        "Scores": f"{mean(ours)} and {mean(theirs)}",
    }


def statistics():
    rng = np.random.default_rng(0)
    energies, sizes = rng.normal(size=1000), np.linspace(1, 1000, 100).astype(int)
    mine = timed(partial(ql.expected_best, energies, sizes), 0.3)[0]
    peer = timed(lambda: [rng.choice(energies, (1000, n)).min(axis=1).mean() for n in sizes], 0)[0]
    yield {"Work": "Best of n at 100 points, beside 1,000 NumPy resamples a point", **versus(mine, peer)}
    for solver in ("tempering", "cim"):
        results = pd.read_parquet(Path(__file__).parents[1] / f"data/wishart_{solver}.parquet").query(
            "num_variables == 50"
        )
        start = time.perf_counter()
        ql.window_sticker(results, seed=0)
        yield {
            "Work": f"The whole sticker of the recorded {solver} campaign",
            "qbmlab": duration(time.perf_counter() - start),
            "Peer": "",
            "Ratio": "",
        }
