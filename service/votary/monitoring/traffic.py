"""One ensemble's share of the metrics, as JSON: what the console draws."""

from pydantic import BaseModel, Field

from ensembles.result import label_text
from votary.monitoring.monitor import INTERVAL
from votary.monitoring.requests import Period, read_timeline
from votary.monitoring.snapshot import Snapshot
from votary.registry import Version


class MemberTraffic(BaseModel):
    rows: int = Field(description="That it ran for.")
    disagreement: float | None = Field(
        description="The share of those with a vote for another class, or the mean distance from the answer."
    )
    exits: int = Field(description="Rows that stopped at its stage of a cascade.")


class InputTraffic(BaseModel):
    missing: int
    unknown: int


class Traffic(BaseModel):
    """From `rows` on, the figures are totals over all versions since the server started."""

    ensemble: str
    last_minute: Period
    timeline: list[Period] = Field(description="The last five minutes, oldest first.")
    rows: int
    predictions: dict[str, int] = Field(description="Rows by class.")
    abstentions: int
    members: dict[str, MemberTraffic]
    inputs: dict[str, InputTraffic]


def read_traffic(snapshot: Snapshot, version: Version) -> Traffic:
    name, ensemble = version.name, version.ensemble

    def total(metric: str, *labels: str) -> float:
        return snapshot.counts.get((metric, name, *labels), 0)

    def member(member: str) -> MemberTraffic:
        rows = total("member_rows", member)
        differs = total("member_disagreements" if ensemble.classes else "member_deviation", member)
        exits = total("cascade_exits", member)
        return MemberTraffic(rows=int(rows), disagreement=differs / rows if rows else None, exits=int(exits))

    def column(column: str) -> InputTraffic:
        missing, unknown = total("missing_values", column), total("unknown_categories", column)
        return InputTraffic(missing=int(missing), unknown=int(unknown))

    last_minute, timeline = read_timeline(snapshot, name, lag=INTERVAL)
    return Traffic(
        ensemble=name,
        last_minute=last_minute,
        timeline=timeline,
        rows=int(total("rows")),
        predictions={
            label: int(total("predictions", label)) for label in map(label_text, ensemble.classes or ())
        },
        abstentions=int(total("abstentions")),
        members={name: member(name) for name in ensemble.names},
        inputs={name: column(name) for name in ensemble.schema.names},
    )
