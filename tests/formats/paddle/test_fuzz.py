"""A damaged file either loads as a valid graph or is refused with an `nbp.Error`."""

import json
import random
from contextlib import suppress

import pytest

import nbpasses as nbp
from nbpasses.formats.paddle.schema import ProgramDesc
from tests.formats.paddle.graphs import control_graph, pir_document

NUMBERS = [0, 1, -1, 2, 3, 5, -7, 13, 22, 255, 2**31 - 1, -(2**31)]
JSON_VALUES = [*NUMBERS, 2**70, 1e308, 0.5, None, True, "", "x", "\ud800", [], [[]], {}, {"%": 1}]


def damage_bytes(data, chooser):
    data = bytearray(data)
    start = chooser.randrange(min(len(data), chooser.choice([40, len(data)])))
    data[start : start + chooser.choice([0, 1, 1, 1, 8])] = chooser.randbytes(
        chooser.choice([1, 1, 0])
    )
    return bytes(data)


def damage_message(data, chooser):
    """Change one field of a ProgramDesc to something that still parses."""
    program = ProgramDesc.FromString(data)
    fields, pending = [], [program]
    for message in pending:
        for field, content in message.ListFields():
            fields.append((message, field.name, content))
            if field.message_type:
                pending += content if hasattr(content, "add") else [content]
    words = [content for _, _, content in fields if isinstance(content, bytes)]
    words += [word for _, name, content in fields if name == "arguments" for word in content]
    message, name, content = chooser.choice(fields)

    def other(old):
        if isinstance(old, bytes):
            return chooser.choice(words)
        return type(old)(chooser.choice(NUMBERS))

    if isinstance(content, bytes | int | float):
        setattr(message, name, other(content))
    elif not hasattr(content, "append"):
        message.ClearField(name)
    elif hasattr(content, "add") or chooser.random() < 0.3:
        content.append(
            content.pop(chooser.randrange(len(content))) if chooser.random() < 0.5 else content[0]
        )
        if chooser.random() < 0.5:
            del content[chooser.randrange(len(content))]
    else:
        content[chooser.randrange(len(content))] = other(content[0])
    return program.SerializeToString()


def damage_json(data, chooser):
    document = json.loads(data)
    places, pending = [], [document]
    for holder in pending:
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], dict | list):
                pending.append(holder[key])
    holder, key = chooser.choice(places)
    alike = [h[k] for h, k in chooser.choices(places, k=60) if k == key]
    if chooser.random() < 0.15:
        del holder[key]
    else:
        holder[key] = json.loads(
            json.dumps(chooser.choice(chooser.choice([alike, []]) or JSON_VALUES))
        )
    return json.dumps(document).encode()


def survives(path, damage, seed):
    """Whether the damaged file loaded."""
    whole, chooser = path.read_bytes(), random.Random(seed)
    path.write_bytes(damage(whole, chooser))
    try:
        graph = nbp.load(path)
    except nbp.FormatError:
        return False
    finally:
        path.write_bytes(whole)
    nbp.verify(graph)
    str(graph), repr(graph)
    with suppress(nbp.Error):
        nbp.Program.from_graph(graph).to_graph()
    return True


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        (".pdmodel", damage_bytes),
        (".pdmodel", damage_message),
        (".pdiparams", damage_bytes),
        (".json", damage_bytes),
        (".json", damage_json),
    ],
)
def test_damaged_files(suffix, damage, tmp_path):
    path = nbp.save(control_graph(), tmp_path).with_suffix(suffix)
    if suffix == ".json":
        path.write_text(json.dumps(pir_document()))
    assert {survives(path, damage, seed) for seed in range(120)} == {True, False}
