import json
import random

import pytest

from ensembles.errors import VotaryError
from votary.scoring import large_json
from votary.scoring.large_json import LongList, parse


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(large_json, "PIECE", 40)
    monkeypatch.setattr(large_json, "SHORT", 8)


def made_up(chance, depth=0):
    kind = chance.randrange(2 if depth == 0 else 6 if depth < 4 else 4) + (4 if depth == 0 else 0)
    if kind == 4:
        return [made_up(chance, depth + 1) for _ in range(chance.randrange(9))]
    text = "".join(chance.choices('a"\\,[]{}: é', k=chance.randrange(8)))
    if kind == 5:
        return {text + str(n): made_up(chance, depth + 1) for n in range(chance.randrange(6))}
    return [None, chance.random(), chance.randrange(99), text][kind]


def whole(value):
    if isinstance(value, LongList):
        elements = [whole(element) for element in value]
        assert elements == [e for n in range(len(value.starts)) for e in value.piece(n)]
        assert len(elements) == len(value)
        return elements
    return {key: whole(item) for key, item in value.items()} if isinstance(value, dict) else value


def test_a_document_in_pieces_reads_as_it_does_whole():
    chance = random.Random(0)
    for _ in range(400):
        value = made_up(chance)
        text = json.dumps(value, indent=chance.choice([None, 0, 30]), ensure_ascii=False)
        assert whole(parse(f" {text}\n".encode())) == value


def test_a_damaged_document_is_refused_exactly_when_it_is_not_json():
    chance = random.Random(1)
    for _ in range(2000):
        text = json.dumps(made_up(chance))
        at = chance.randrange(len(text))
        text = text[:at] + chance.choice(["", *',[]{}":']) + text[at + chance.randrange(2) :]
        try:
            expected = json.loads(text)
        except ValueError:
            with pytest.raises(VotaryError):
                whole(parse(text.encode()))
        else:
            assert whole(parse(text.encode())) == expected
