"""The combiners that a comparison tries, simplest first."""

from ensembles.combiners.combiner import CombinerOptions
from ensembles.definition.model import parse_combiner

_LEARNED = {
    "greedy weights": {"kind": "vote", "weights": "greedy"},
    "cascade at 1%": {"kind": "cascade", "max_disagreement": 0.01},
    "stack": {"kind": "stack"},
    "stack on labels": {"kind": "stack", "use": "labels"},
    "stack with passthrough": {"kind": "stack", "passthrough": True},
    "linear gate": {"kind": "gate"},
    "linear gate, top 1": {"kind": "gate", "top": 1},
    "clusters gate": {"kind": "gate", "gate": "clusters"},
    "neighbours gate": {"kind": "gate", "gate": "neighbours"},
}
_FOR_CLASSES = {
    "soft vote": {"kind": "vote"},
    "hard vote": {"kind": "vote", "voting": "hard"},
    "confidence vote": {"kind": "vote", "voting": "confidence"},
    "accuracy weights": {"kind": "vote", "weights": "accuracy"},
    "adaboost weights": {"kind": "vote", "weights": "adaboost"},
    **_LEARNED,
}
_FOR_NUMBERS = {
    "mean": {"kind": "vote"},
    "median": {"kind": "vote", "voting": "median"},
    "accuracy weights": {"kind": "vote", "weights": "accuracy"},
    **{name: line for name, line in _LEARNED.items() if name not in ("cascade at 1%", "stack on labels")},
}


def strategies(classified: bool) -> dict[str, CombinerOptions]:
    return {
        name: parse_combiner(line) for name, line in (_FOR_CLASSES if classified else _FOR_NUMBERS).items()
    }
