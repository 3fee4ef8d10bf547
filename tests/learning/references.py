"""The likelihood by matrix exponential, and the talk's data."""

import itertools

import numpy as np

from tests.oracles import probabilities


def log_likelihoods(bqm, gamma, frame):
    """ln P of each row of a frame in the model's own values, with NaN and the other variables summed out."""
    law = probabilities(bqm, 1.0, gamma)
    states, chances = np.array(list(law)), np.array(list(law.values()))
    seen = states[:, [bqm.variables.index(v) for v in frame.columns]]
    return np.log([chances[((seen == row) | np.isnan(row)).all(axis=1)].sum() for row in frame.to_numpy(float)])


def modes(centres):
    """Every state, and its probability in a mixture of noisy copies of the centres."""
    size = len(centres[0])
    states = np.array(list(itertools.product([-1, 1], repeat=size)))
    distances = (states[:, None] != centres).sum(axis=2)
    return states, (0.9 ** (size - distances) * 0.1**distances).mean(axis=1)


def divergence(model, states, weights):
    return weights @ np.log(weights) - model.score(states, sample_weight=weights)
