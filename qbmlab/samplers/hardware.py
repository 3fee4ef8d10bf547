"""What a QPU behind any of Ocean's composites takes and allows."""

import copy
import functools
import inspect
import math
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

import dimod
import numpy as np

from qbmlab.core.model import Terms

# Microseconds, on the long side of the published figures.
_USUAL_ANNEAL, _READOUT, _PROGRAMMING = 20.0, 350.0, 25_000.0


def layers(sampler: dimod.Sampler) -> Iterator[Any]:
    """A sampler, its child, and so on."""
    while sampler is not None:
        yield sampler
        sampler = _child(sampler)


def _child(sampler: dimod.Sampler) -> Any:
    children = getattr(sampler, "children", None)
    return children[0] if children else vars(sampler).get("child") if hasattr(sampler, "__dict__") else None


def keywords(sampler: dimod.Sampler) -> set[str]:
    """Its `parameters`, and those that a composite names in its signature but forgets to list."""
    names = set(sampler.parameters)
    for layer in layers(sampler):
        if _child(layer) is not None:
            signature = list(inspect.signature(layer.sample).parameters.values())[1:]
            names |= {each.name for each in signature if each.default is not each.empty}
    return names


def is_remote(sampler: dimod.Sampler) -> bool:
    """Whether each call is paid for: a QPU, or one of Leap's hybrid solvers."""
    return Qpu.behind(sampler) is not None or any("minimum_time_limit" in _properties(each) for each in layers(sampler))


def _properties(sampler: dimod.Sampler) -> Mapping[str, Any]:
    return getattr(sampler, "properties", None) or {}


class Qpu(NamedTuple):
    properties: Mapping[str, Any]

    @classmethod
    def behind(cls, sampler: dimod.Sampler) -> "Qpu | None":
        return next((cls(_properties(layer)) for layer in layers(sampler) if "j_range" in _properties(layer)), None)

    def anneal_time(self, options: Mapping[str, Any]) -> float:
        """In microseconds."""
        if options.get("anneal_schedule") is not None:
            return float(options["anneal_schedule"][-1][0])
        return float(options.get("annealing_time") or self.properties.get("default_annealing_time", _USUAL_ANNEAL))

    def most_reads(self, options: Mapping[str, Any]) -> int:
        """Of one job."""
        a_read = self.anneal_time(options) + options.get("readout_thermalization", 0) + _READOUT
        duration = self.properties.get("problem_run_duration_range", (0, math.inf))[1]
        available = duration - _PROGRAMMING - options.get("programming_thermalization", 0)
        return int(max(min(self.properties.get("num_reads_range", (1, 2**31))[1], available / a_read), 1))

    def largest_scale(self, ising: Terms) -> float:
        """By which these biases can be multiplied and stay in range, in any gauge."""
        ranges = self.properties.get("h_range", (-math.inf, math.inf)), self.properties["j_range"]
        sizes = (float(np.abs(biases).max(initial=0)) for biases in (ising.linear, ising.quadratic))
        return min(
            min(-low, high) / size if size else math.inf for (low, high), size in zip(ranges, sizes, strict=True)
        )

    def chain_strength(self, given: Any, sampler: dimod.Sampler) -> Any:
        """Ocean's default shrinks with the biases, so chains would break when a model is scaled down."""
        in_any_gauge = float(min(np.abs(self.properties["j_range"])))
        if given is None:
            return in_any_gauge
        strongest = -self.properties.get("extended_j_range", self.properties["j_range"])[0]
        takes = [keywords(layer) for layer in layers(sampler) if _child(layer) is not None]
        if any("num_spin_reversal_transforms" in each and "chain_strength" not in each for each in takes):
            strongest = in_any_gauge  # a gauge below the embedding changes the signs within chains
        strengths = given.values() if isinstance(given, Mapping) else [given]
        if any(isinstance(each, Real) and float(each) > strongest for each in strengths):
            raise ValueError(f"chain_strength must be within the QPU's range, at most {strongest:g}; got {given!r}")
        return given


def jobs_a_call(sampler: dimod.Sampler, options: Mapping[str, Any]) -> int:
    """A composite that reverses spins sends a job, with all the reads, for each transform."""
    return max(options.get("num_spin_reversal_transforms", 1), 1) if _child(sampler) is not None else 1


def embedding_once(sampler: dimod.Sampler) -> Any:
    """The same sampler, but for keeping the embedding that it finds for a graph. The user's own is not changed."""
    if not any(hasattr(layer, "find_embedding") and not hasattr(layer, "embedding") for layer in layers(sampler)):
        return sampler
    if not hasattr(sampler, "find_embedding"):
        return _with_child(sampler, embedding_once(_child(sampler)))
    kept, found = copy.copy(sampler), {}

    def find_embedding(source: Any, target: Any, **options: Any) -> Any:
        graph = frozenset(map(frozenset, source))
        if graph not in found:
            found[graph] = sampler.find_embedding(source, target, **options)
        return found[graph]

    kept.find_embedding = find_embedding
    return kept


def without_scaling(sampler: dimod.Sampler) -> Any:
    """A clique sampler always fills the QPU's range, so its embedding is used without it.

    Raises:
        ValueError: Another layer would undo any change of scale, or choose among the reads.
    """
    if hasattr(sampler, "largest_clique"):
        from dwave.system import EmbeddingComposite  # which that sampler has loaded

        def find_embedding(source: Any, target: Any, **options: Any) -> Any:
            return sampler.clique(list(dict.fromkeys(variable for edge in source for variable in edge)))

        return EmbeddingComposite(sampler.child, find_embedding=find_embedding)
    if type(sampler).__name__ == "ScaleComposite" and Qpu.behind(sampler):
        raise ValueError("a ScaleComposite rescales every model, so the QPU's temperature cannot be set; leave it out")
    if isinstance(sampler, dimod.TruncateComposite) and Qpu.behind(sampler):
        raise ValueError("a TruncateComposite keeps only the best reads, which have no temperature; leave it out")
    child = _child(sampler)
    plain = None if child is None else without_scaling(child)
    return sampler if plain is child else _with_child(sampler, plain)


def metered(sampler: dimod.Sampler, jobs: list[dimod.SampleSet]) -> Any:
    """The same sampler, but for adding to `jobs` each result of its innermost layer, whose timing composites drop."""
    if (child := _child(sampler)) is not None:
        return _with_child(sampler, metered(child, jobs))

    @functools.wraps(sampler.sample)
    def sample(*arguments: Any, **options: Any) -> dimod.SampleSet:
        jobs.append(sampler.sample(*arguments, **options))
        return jobs[-1]

    meter = copy.copy(sampler)
    meter.sample = sample
    return meter


def _with_child(composite: Any, child: Any) -> Any:
    """A copy around another child. Composites keep theirs under various names, and `children` may be read-only."""
    old, changed = _child(composite), copy.copy(composite)
    for name, value in vars(composite).items():
        if value is old:
            setattr(changed, name, child)
        elif isinstance(value, list) and any(each is old for each in value):
            setattr(changed, name, [child if each is old else each for each in value])
    return changed


def unbroken(found: dimod.SampleSet) -> dimod.SampleSet:
    """The reads whose chains all held. They alone follow the model's own Boltzmann law; a majority vote does not."""
    if "chain_break_fraction" not in found.record.dtype.names:
        return found
    return dimod.SampleSet(
        found.record[found.record.chain_break_fraction == 0], found.variables, found.info, found.vartype
    )
