import itertools

import numpy as np
import pytest
import scipy.special

from qbmlab.core.model import read_model
from qbmlab.core.progress import Progress
from qbmlab.montecarlo.ensembles import Ensemble
from qbmlab.montecarlo.worldlines import Course
from tests.oracles import glass


@pytest.mark.parametrize("size", [7, 20])  # sparse and dense kernels
def test_pinned_spins_stay_and_the_weights_give_the_conditional_trace(size):
    bqm, rng, count = 0.4 * glass(size), np.random.default_rng(0), 4005
    pins = np.zeros((2, size), np.int8)
    pins[0, 5:], pins[1, :-4] = rng.choice([-1, 1], size - 5), rng.choice([-1, 1], size - 4)
    ising, kind = read_model(bqm).ising, np.arange(count) % 2  # neighbouring lanes have different pins
    ensemble = Ensemble(ising, np.zeros(size), pins[kind], rng.choice(np.int8([-1, 1]), (count, size)))
    betas = np.append(np.linspace(0, 1, 100), np.ones(8))
    course = Course(betas, np.ones(len(betas)), measured=8)
    seen = ensemble.run(ising, np.zeros(size), course, np.arange(count), np.uint64(0), Progress(""))
    for k, row in enumerate(pins):
        states = np.repeat(row[None], 2 ** np.count_nonzero(row == 0), axis=0)
        states[:, row == 0] = list(itertools.product([-1, 1], repeat=np.count_nonzero(row == 0)))
        logs = bqm.offset - bqm.energies((states, range(size)))
        ratios = np.exp(seen.log_weights[kind == k] - scipy.special.logsumexp(logs) + np.log(len(states)))
        assert abs(ratios.mean() - 1) < 4 * ratios.std() / np.sqrt(len(ratios)) < 0.05
        assert (ensemble.spins[kind == k][:, row != 0] == row[row != 0]).all()
        assert np.allclose(seen.zero_time[kind == k].mean(axis=0), scipy.special.softmax(logs) @ states, atol=0.06)
