"""The part of `votary demo --traffic` in which a member goes bad, and `adapt` moves its weight to the others.

Each member reads its own third of a tumour's measurements. The heaviest one's feed is then mixed up, so that
it gets other patients' numbers. Those look as usual, so only the labels can show the fault.
"""

import random
import tempfile
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

from votary.client import Client
from votary.demo.examples import EXAMPLES, SEED, split

SOURCE, NAME = "tumour", "tumour-adaptive"
FEEDS = ("mean", "error", "worst")  # each a word in the names of its columns
STEP_ROWS = 5
# How many rows each line of the story is about.
SOUND, BROKEN, MENDED = (150,), (40, 60, 100, 200), (1000,)

Row = dict[str, str]


def recovery(
    client: Client, url: str, folder: Path, rows: list[Row], say: Callable[[str], None]
) -> Iterator[None]:
    """Send a few of these labelled rows at each step, and say how the weights move."""
    version, chance, ids = _apply(client, folder), random.Random(SEED), count()
    weights = client.describe(NAME).combiner["learned"]["weights"]
    heaviest = max(weights, key=weights.__getitem__)

    def send(total: int, broken: bool) -> Iterator[None]:
        right = 0
        for _ in range(total // STEP_ROWS):
            batch = [row | {"id": f"{version}-{next(ids)}"} for row in chance.choices(rows, k=STEP_ROWS)]
            for row in batch if broken else ():
                row |= {column: cell for column, cell in chance.choice(rows).items() if heaviest in column}
            reply = client.predict(NAME, batch, id_column="id")
            client.feedback(NAME, [{"id": row["id"], "label": row["label"]} for row in batch])
            right += sum(
                a.prediction == row["label"] for a, row in zip(reply.predictions, batch, strict=True)
            )
            yield
        shown = ", ".join(
            f'"{name}" {weight:.2f}' for name, weight in (reply.predictions[0].weights or {}).items()
        )
        say(f"{NAME}: {right / total:.0%} of {total:,} rows right. Revision {reply.revision} weighs {shown}")

    say(f"{NAME} is a vote with `adapt: true`, whose members each read their own measurements.")
    say(f"Watch its weights at {url}/console/#/{NAME}")
    story = {
        "": (SOUND, False),
        f'Member "{heaviest}" goes bad: it gets the measurements of other patients.': (BROKEN, True),
        f'The feed of "{heaviest}" is mended, and it earns its weight back.': (MENDED, False),
    }
    for news, (totals, broken) in story.items():
        if news:
            say(f"{NAME}: {news}")
        for total in totals:
            yield from send(total, broken)
    say(f"For the whole story: votary revisions {NAME} --url {url}")
    say(f"And each member's score: votary quality {NAME} --every 10s --url {url}")


def _apply(client: Client, folder: Path) -> int | None:
    """Train the members, and make a new version live, whatever an earlier demo left. Returns its number."""
    import joblib
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    example = next(each for each in EXAMPLES if each.name == SOURCE)
    train = split(example)[0]
    with tempfile.TemporaryDirectory() as scratch:
        members = {feed: f"{scratch}/{feed}.joblib" for feed in FEEDS}
        for feed, path in members.items():
            model = make_pipeline(StandardScaler(), LogisticRegression())
            joblib.dump(model.fit(train.filter(like=feed), train[example.target]), path)
        data = {"path": str(folder.absolute() / SOURCE / "fit.csv"), "target": example.target}
        definition = {"members": members, "data": data}
        # Applying the definition that is live would change nothing, and keep its learned weights.
        client.apply(NAME, definition, allow=["worse"])
        return client.apply(NAME, definition | {"combiner": {"adapt": True}}, allow=["worse"]).version
