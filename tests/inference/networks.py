"""Small random networks, and their joint tables by plain multiplication."""

import numpy as np
from hypothesis import strategies as st

import qbmlab as ql


def joint(states, factors):
    names, table = list(states), np.ones([len(values) for values in states.values()])
    for scope, weights in factors:
        table = np.einsum(table, range(len(names)), weights, [names.index(v) for v in scope], range(len(names)))
    return table


def under(evidence, states, table):
    masks = [([v], np.array([s == state for s in states[v]], float)) for v, state in evidence.items()]
    return table * joint(states, masks)


def random_network(rng, size, zeros=0.15, most_states=4, most_order=4):
    states = {f"v{k}": [f"s{j}" for j in range(rng.integers(1, most_states + 1))] for k in rng.permutation(size)}
    factors = []
    for _ in range(rng.integers(0, 2 * size + 1)):
        scope = rng.permutation(list(states))[: rng.integers(0, most_order + 1)].tolist()
        shape = [len(states[v]) for v in scope]
        factors.append((scope, rng.exponential(size=shape) * (rng.random(shape) > zeros * bool(scope))))
    return states, factors


@st.composite
def cases(draw):
    """A network, some evidence, the joint table under it, and some variables to ask about."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    states, factors = random_network(rng, draw(st.integers(1, 9)))
    evidence = {v: str(rng.choice(values)) for v, values in states.items() if rng.random() < 0.2}
    asked = rng.permutation(list(states))[: rng.integers(0, len(states) + 1)].tolist()
    return ql.MarkovNetwork(states, factors), evidence, under(evidence, states, joint(states, factors)), asked


def summed_to(variables, net, table):
    return np.einsum(table, range(table.ndim), [net.variables.index(v) for v in variables])


SPRINKLER = ql.MarkovNetwork.from_conditionals(
    dict.fromkeys(["rain", "sprinkler", "wet"], ("no", "yes")),
    {
        "rain": ([], [0.8, 0.2]),
        "sprinkler": (["rain"], [[0.6, 0.4], [0.99, 0.01]]),
        "wet": (["sprinkler", "rain"], [[[1, 0], [0.2, 0.8]], [[0.1, 0.9], [0.01, 0.99]]]),
    },
)
