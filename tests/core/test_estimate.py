import json
import pickle

import numpy as np
import pytest
import scipy.signal

from qbmlab.core.estimate import Estimate, autocorrelation_time, mean_over_chains, r_hat


def test_an_estimate_prints_the_digits_it_has_earned_and_is_still_a_float():
    assert repr(Estimate(1.23456, 0.012)) == "1.235 ± 0.012"
    assert repr(Estimate(12345.6, 230)) == "12350 ± 230"
    assert json.dumps(Estimate(0.5, 0.1)) == str(Estimate(0.5, 0.1)) == "0.5"
    assert pickle.loads(pickle.dumps(Estimate(0.5, 0.1))).error == 0.1


def test_diagnostics_match_an_autoregressive_chain():
    rho, chains, length = 0.8, 2000, 1000
    draws = scipy.signal.lfilter([1], [1, -rho], np.random.default_rng(0).normal(size=(chains, length)))
    time = autocorrelation_time(draws.mean(axis=1)[:, None], draws.var()[None], length)[0]
    assert time == pytest.approx((1 + rho) / (1 - rho), rel=0.1)
    assert r_hat(time, length) == pytest.approx(np.sqrt(draws.var() / draws.var(axis=1).mean()), rel=1e-4)
    mean = mean_over_chains(draws.ravel(), np.repeat(np.arange(chains), length))
    assert mean.error == pytest.approx(1 / (1 - rho) / np.sqrt(draws.size), rel=0.1)
