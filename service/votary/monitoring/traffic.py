"""One ensemble's share of the metrics, as JSON: what the console draws."""

from ensembles.result import label_text
from votary.monitoring.monitor import INTERVAL
from votary.monitoring.requests import read_timeline
from votary.monitoring.snapshot import Snapshot
from votary.registry import Version
from votary.replies import InputTraffic, MemberTraffic, Traffic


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
