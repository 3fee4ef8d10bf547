"""The suite that every sampler passes."""

import _thread
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dimod
import dimod.testing
import networkx as nx
import numpy as np
import pytest

import qbmlab as ql
from tests.oracles import FOUR, THREE, chi_square, glass

ANNEALER, TEMPERING, BOLTZMANN = (
    ql.SimulatedAnnealingSampler(),
    ql.ParallelTemperingSampler(),
    ql.BoltzmannSampler(),
)
SOLVERS = {"annealer": ANNEALER.sample, "tempering": TEMPERING.sample, "cim": ql.CoherentIsingSampler().sample}
EQUILIBRIUM = {"exact": BOLTZMANN.sample, "monte_carlo": partial(BOLTZMANN.sample, method="monte_carlo")}
# Each of these, given a model of 3,000 spins, would run for a very long time.
ENDLESS = {
    "cim": partial(ql.CoherentIsingSampler().sample, num_steps=10**10),
    "path_integral": partial(ql.PathIntegralSampler().sample, num_sweeps=10**10),
    "spin_vector": partial(ql.SpinVectorSampler().sample, num_sweeps=10**10),
    "annealer": partial(ANNEALER.sample, num_sweeps=10**10),
    "tempering": partial(TEMPERING.sample, num_sweeps=10**10),
    "monte_carlo": partial(BOLTZMANN.sample, beta=50, max_sweeps=10**12),
}


def each(samplers):
    return pytest.mark.parametrize("sample", samplers.values(), ids=list(samplers))


SIMULATED = {
    "circuits": ql.ThermalizationSampler().sample,
    "quantum_annealer": ql.QuantumAnnealingSampler().sample,
    "path_integral": partial(ql.PathIntegralSampler().sample, num_sweeps=100),
    "spin_vector": ql.SpinVectorSampler().sample,
}
every_sampler = each(SOLVERS | EQUILIBRIUM | SIMULATED)


@dimod.testing.load_sampler_bqm_tests(ql.SimulatedAnnealingSampler)
@dimod.testing.load_sampler_bqm_tests(ql.ParallelTemperingSampler)
@dimod.testing.load_sampler_bqm_tests(ql.BoltzmannSampler)
@dimod.testing.load_sampler_bqm_tests(ql.CoherentIsingSampler)
@dimod.testing.load_sampler_bqm_tests(ql.QuantumAnnealingSampler)
@dimod.testing.load_sampler_bqm_tests(ql.PathIntegralSampler)
@dimod.testing.load_sampler_bqm_tests(ql.SpinVectorSampler)
@dimod.testing.load_sampler_bqm_tests(ql.ThermalizationSampler)
class TestDimodConformance(unittest.TestCase):
    def test_api(self):
        for name in ql.__all__:
            if name.endswith("Sampler"):
                dimod.testing.assert_sampler_api(getattr(ql, name)())
                assert {"num_reads", "seed"} <= getattr(ql, name)().parameters.keys()
                assert any(name in test for test in dir(self)), f"{name} is missing from this suite"


@every_sampler
@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize(
    ("linear", "quadratic"),
    [
        ({}, {}),
        ({"a": 0}, {}),
        ({"a": 1}, {}),
        ({0: 1, 1: -2, 2: 0.5}, {}),
        ({"idle": 0}, {"ab": 1}),
        ({"a": 1}, {"ab": 1e6, "bc": -1e6}),
        ({"a": 1, 1: 2, (0, 1): 3, np.int64(7): 4}, {("a", (0, 1)): -1}),
    ],
)
def test_odd_models_give_valid_samples(sample, vartype, linear, quadratic):
    bqm = dimod.BQM(linear, quadratic, 5, vartype)
    before = bqm.copy()
    found = sample(bqm, num_reads=5, seed=0)
    assert bqm == before and found.vartype is bqm.vartype and found.record.num_occurrences.sum() == 5
    assert set(found.variables) == set(bqm.variables) and set(np.unique(found.record.sample)) <= bqm.vartype.value
    if "a" in linear:
        assert [(v, type(v)) for v in found.variables] == [(v, type(v)) for v in bqm.variables]
    assert found.record.energy.dtype == np.float64 and np.allclose(found.record.energy, bqm.energies(found))
    assert np.isfinite([*found.info.get("beta_range", []), *found.info.get("ladder", [])]).all()
    assert dimod.SampleSet.from_serializable(found.to_serializable()) == found


@every_sampler
def test_integer_labels_come_back_in_order(sample):
    bqm = dimod.BQM("SPIN")
    bqm.add_linear_from([(2, 20), (0, -20), (1, 20)])
    found = sample(bqm, num_reads=20, seed=0)
    assert list(found.variables) == [0, 1, 2] and found.first.sample == {0: 1, 1: -1, 2: -1}


@every_sampler
def test_bad_arguments_are_named(sample):
    with pytest.raises(ValueError, match="'b'.*nan"):
        sample(dimod.BQM({"b": np.nan}, {}, 0, "SPIN"))
    with pytest.raises(ValueError, match="quadratic.*inf"):
        sample(dimod.BQM({}, {"ab": np.inf}, 0, "SPIN"))
    with pytest.raises(TypeError, match="num_read"):
        sample(THREE, num_read=10)
    for name, value in [("num_reads", 0), ("num_reads", 2.5), ("seed", -1), ("seed", "x")]:
        with pytest.raises(ValueError, match=f"{name}.*{value}"):
            sample(THREE, **{name: value})
    with pytest.raises(ql.TooLargeError, match="GiB"):
        sample(THREE, num_reads=10**12)


@every_sampler
@pytest.mark.parametrize("seed", [0, 2**31, 2**63])
def test_a_seed_fixes_the_answer_on_any_number_of_threads(sample, seed):
    bqm = glass(4) + dimod.BQM({4: 0, 5: 0}, {}, 0, "SPIN")
    answers = []
    for count in (1, 3):
        with ql.threads(count):
            answers.append(sample(bqm, num_reads=300, seed=seed).record.sample)
    assert np.array_equal(*answers)
    assert not np.array_equal(answers[0], sample(bqm, num_reads=300, seed=seed + 1).record.sample)


@every_sampler
def test_three_python_threads_at_once(sample):
    def run(seed):
        return sample(glass(5), num_reads=500, seed=seed).record.sample

    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(run, range(6)))
    assert all(np.array_equal(found, run(seed)) for seed, found in enumerate(together))


@each(ENDLESS)
def test_one_very_long_read_stops_when_interrupted(sample):
    bqm, threads_before = glass(nx.random_regular_graph(4, 3000, seed=0)), set(threading.enumerate())
    sample(
        THREE, **({"method": "monte_carlo"} if "beta" in sample.keywords else dict.fromkeys(sample.keywords, 1))
    )  # compile
    timer, start = threading.Timer(0.7, _thread.interrupt_main), time.monotonic()
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        sample(bqm)
    assert time.monotonic() - start < 1.7
    assert not [t for t in set(threading.enumerate()) - threads_before if t.name.startswith("ThreadPool")]


@each(SOLVERS)
@pytest.mark.parametrize("scale", [1e-3, 1e-45, 1e45])
def test_default_temperatures_follow_the_scale(sample, scale):
    bqm = dimod.BQM({v: scale * (-1) ** v for v in range(100)}, {}, 0, "SPIN")
    found = sample(bqm, num_reads=10, seed=0)
    assert found.first.energy / scale == pytest.approx(-100) and found.info["resource"] > 0


@each({name: SOLVERS[name] for name in ("annealer", "tempering")})
def test_initial_states(sample):
    given = [{"c": 1, "a": -1, "b": 1}, {"a": 1, "b": -1, "c": 1}]
    assert list(sample(THREE, num_sweeps=0, initial_states=given).samples(sorted_by=None)) == given
    binary = sample(THREE.binary, num_sweeps=0, initial_states=given, num_reads=3, initial_states_generator="tile")
    assert binary.record.sample.tolist() == [[0, 1, 1], [1, 0, 1], [0, 1, 1]]
    array = np.ones((2, 5), np.int8)
    sample(glass(5), initial_states=array)
    assert (array == 1).all()
    with pytest.raises(ValueError, match="initial_states.*10"):
        sample(THREE, initial_states={"a": 10, "b": 1, "c": 1})
    with pytest.raises(ValueError, match="initial_states.*'c'"):
        sample(THREE, initial_states={"a": 1, "b": 1})
    with pytest.raises(ValueError, match="too few"):
        sample(THREE, initial_states=given, num_reads=3, initial_states_generator="none")


@each(EQUILIBRIUM)
@pytest.mark.parametrize(
    ("bqm", "beta"),
    [
        (THREE, 1 / 3),
        (FOUR, 2),
        (FOUR.binary, 1),
        (glass(8), 0.8),
        (glass(6, field=0), 1),
        (glass(nx.cycle_graph(9)), 1.5),
    ],
)
def test_equilibrium_passes_a_test_that_a_five_percent_error_fails(sample, bqm, beta):
    found = sample(bqm, beta=beta, num_reads=200_000, seed=1)
    assert chi_square(found, bqm, beta) > 1e-3
    assert chi_square(found, bqm, 1.05 * beta) < 1e-5 and chi_square(found, bqm, 0.95 * beta) < 1e-5


@each(EQUILIBRIUM | {"circuits": SIMULATED["circuits"]})
@pytest.mark.parametrize("beta", [0, 0.001])
def test_hot_samples_are_uniform_and_independent(sample, beta):
    found = sample(FOUR, beta=beta, num_reads=20_000, seed=0)
    spins = found.record.sample.astype(float)
    assert chi_square(found, FOUR, beta) > 1e-3
    assert max(np.abs((spins[lag:] * spins[:-lag]).mean(axis=0)).max() for lag in range(1, 70)) < 0.035


@each(EQUILIBRIUM | {"circuits": SIMULATED["circuits"]})
def test_extreme_scales(sample):
    assert (sample(THREE, beta=1000, num_reads=100, seed=0).record.energy == -4).all()
    assert (sample(1e6 * THREE, num_reads=100, seed=0).record.energy == -4e6).all()
    stiff = sample(dimod.BQM({"a": 0.5}, {"ab": -1e9}, 0, "SPIN"), num_reads=40_000, seed=0)
    assert ql.Distribution.from_samples(stiff).probability({"a": 1}) == pytest.approx(0.268941, abs=0.009)
    with pytest.raises(ValueError, match="beta.*-1"):
        sample(THREE, beta=-1)
