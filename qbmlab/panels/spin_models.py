"""What the Gibbs and circuit panels need of a user's model, be it dimod's or a Qiskit operator."""

import itertools
import math
import reprlib
from collections.abc import Hashable, Mapping
from typing import Any

import dimod
import networkx as nx
import numpy as np

from qbmlab.core import checks
from qbmlab.core.distribution import Distribution
from qbmlab.core.model import clamp, index_of, read_gamma, read_model
from qbmlab.core.rows import States
from qbmlab.exact import paulis
from qbmlab.exact.basis import require_enumerable, spin_sums, to_distribution
from qbmlab.exact.hamiltonian import Hamiltonian
from qbmlab.panels import diagrams
from qbmlab.panels.controls import Slider

Values = Mapping[Hashable, Any]
_MOST_IN_DOUBLE_PRECISION = 10  # beyond, a quantum state keeps up with a slider only at the four digits of a picture


class SpinModel:
    """A copy of the model, with its `states`, its `diagram`, and the power of ten that is its `scale` of energy."""

    def __init__(self, source: Any) -> None:
        self.states: States
        self._source: dimod.BinaryQuadraticModel | paulis.PauliSum
        if paulis.is_qiskit_operator(source):
            self._source = paulis.from_qiskit("the Hamiltonian", source)
            self.states = dict.fromkeys(range(self._source.size), (-1, 1))
            graph = _interactions(self._source)
            biases = [value for masks, value in self._source.terms.items() if any(masks)]
        elif isinstance(source, dimod.BinaryQuadraticModel):
            model = read_model(source)
            require_enumerable(len(model.variables))
            self._source = source.copy()
            self.states = model.states
            graph = nx.empty_graph(model.variables)
            graph.add_edges_from((u, v, {"coupling": float(bias)}) for u, v, bias in source.iter_quadratic() if bias)
            biases = [*model.ising.linear, *model.ising.quadratic]
        else:
            raise ValueError(f"bqm must be a dimod.BinaryQuadraticModel or a SparsePauliOp, got {reprlib.repr(source)}")
        largest = max(map(abs, biases), default=0)
        self.scale = 10.0 ** round(math.log10(largest)) if largest else 1.0
        self.diagram = diagrams.spins(self.states, graph)

    def temperature_slider(self, beta: float | None) -> Slider:
        temperature = self.scale if beta is None else 1 / checks.number("beta", beta, minimum=0, strict=True)
        return Slider("temperature T", temperature, 0.1 * self.scale, 1000 * self.scale, log=True)

    def gibbs_distribution(self, beta: float, gamma: Values, clamped: Values) -> Distribution:
        """Of the free spins, in the model's order."""
        free = {variable: values for variable, values in self.states.items() if variable not in clamped}
        free_gamma = {variable: gamma[variable] for variable in free}
        if isinstance(self._source, paulis.PauliSum):
            qubits = free
            index = index_of(list(self.states))
            rest = self._source.clamped({index[variable]: spin for variable, spin in clamped.items()})
            hamiltonian = rest.hamiltonian(read_gamma(free_gamma, list(qubits)))
        else:
            model = read_model(clamp(self._source, clamped))
            qubits = model.states
            hamiltonian = Hamiltonian.of(model.ising, read_gamma(free_gamma, model.variables))
        dtype = np.float64 if len(free) <= _MOST_IN_DOUBLE_PRECISION else np.float32
        logs = hamiltonian.basis_logs(beta, dtype)
        return to_distribution(logs, qubits, hamiltonian.log_resolution(dtype)).marginal(list(free))

    def marginals(self, free: Distribution, clamped: Values) -> list[list[float]]:
        """The probabilities of every spin's two states."""
        # In a Distribution the last variable is the lowest bit, and a 0 bit is the first state.
        leanings = spin_sums(free.to_array().ravel())[::-1]
        first = dict(zip(free.variables, (1 + leanings) / 2, strict=True))
        first |= {variable: value == self.states[variable][0] for variable, value in clamped.items()}
        return [[float(first[variable]), float(1 - first[variable])] for variable in self.states]


def _interactions(operator: paulis.PauliSum) -> nx.Graph:
    """Qubits that share a term are joined. A pair that has a ZZ term alone has that coupling."""
    graph = nx.empty_graph(operator.size)
    for (x, z), coefficient in operator.terms.items():
        qubits = [qubit for qubit in graph if (x | z) >> qubit & 1]
        for pair in itertools.combinations(qubits, 2):
            is_ising = not x and len(qubits) == 2 and not graph.has_edge(*pair)
            graph.add_edge(*pair, coupling=float(coefficient.real) if is_ising else None)
    return graph
