"""Which outputs are fed back to which inputs."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Literal

from nbpasses.errors import InputError
from nbpasses.ir import Graph, Value
from nbpasses.units import format_names

Carry = Literal["auto"] | Mapping[str, str]

# A name is of state if it has one of these words. The others only say which end of a run it is at.
_STATE_WORDS = {"cache", "caches", "state", "states", "memory", "hidden", "cell", "h", "c"}
_END_WORDS = {
    *("in", "input", "old", "prev", "previous", "init", "initial"),
    *("out", "output", "new", "next", "updated", "final"),
}


def pairs_of(graph: Graph, carry: Carry) -> dict[str, Value]:
    """For each output that is carried, its input."""
    inputs = {value.name: value for value in graph.inputs}
    made, fed = (format_names(names, most=8) for names in (graph.outputs, inputs))
    offer = f"the outputs are {made}, and the inputs {fed}"
    if isinstance(carry, str) and carry == "auto":
        carry = _paired_by_name(list(graph.outputs), list(inputs))
        if not carry:
            raise InputError(
                f"no names in `{graph.name}` look like state: pass carry={{output: input}}; {offer}"
            )
    if not isinstance(carry, Mapping) or not carry:
        raise InputError(f'carry must be "auto" or a dict {{output: input}}, not {carry!r}')
    for output, name in carry.items():
        if output not in graph.outputs or not isinstance(name, str) or name not in inputs:
            raise InputError(f"cannot carry the output `{output}` to the input `{name}`: {offer}")
    if len(set(carry.values())) < len(carry):
        (name, _), *_ = Counter(carry.values()).most_common()
        raise InputError(f"more than one output is carried to the input `{name}`")
    return {output: inputs[name] for output, name in carry.items()}


def _paired_by_name(outputs: list[str], inputs: list[str]) -> dict[str, str]:
    made, fed = _by_stem(outputs), _by_stem(inputs)
    return {name: fed[stem] for stem, name in made.items() if stem in fed}


def _by_stem(names: list[str]) -> dict[str, str]:
    """A stem that two names share is left out."""
    stems = {name: _stem(name) for name in names}
    counts = Counter(stems.values())
    return {stem: name for name, stem in stems.items() if stem and counts[stem] == 1}


def _stem(name: str) -> str:
    """What `present.0.key` shares with `past_key_values.0.key`, and `hn` with `h0` or `h`."""
    text = re.sub(r"(past|present)(_key_values?(?![a-z]))?", " cache ", name.lower())
    words = [word for word in re.findall(r"[a-z]+|\d+", text) if word not in _END_WORDS]
    stem = re.sub(r"^(h|c|state) ?[n0]$", r"\1", " ".join(words))
    return "" if _STATE_WORDS.isdisjoint(stem.split()) else stem
