"""Makes the `Outcome` of a change: what differs between two versions, and how they compare."""

from ensembles.builds.guards import new_classes, new_column
from ensembles.builds.manifest import Manifest
from ensembles.errors import listed
from votary.changes.bundled import originals_of
from votary.changes.edits import describe, normal, same
from votary.changes.no_worse import add_comparison, require_no_worse
from votary.changes.options import ChangeOptions
from votary.changes.provenance import files_added, one_line
from votary.json_types import Json
from votary.replies import ChangeReport, Outcome
from votary.store import State, Store
from votary.store.catalog import Catalog


def built_outcome(
    state: State,
    live: Manifest | None,
    intact: Manifest | None,
    manifest: Manifest | None,
    options: ChangeOptions,
) -> Outcome:
    """`manifest` is the version that was built, if any. `intact` is `live`, or a stand-in for it."""
    outcome = _new_outcome(state, live, manifest or live, options)
    if manifest:
        if reread := manifest.get("reread"):
            outcome.changes.append(f"Read {listed(reread)} differently, from the same files.")
        outcome.changed, outcome.changes = True, outcome.changes or [_why_built(manifest, live, intact)]
        outcome.files = files_added(live, manifest, options.file_names)
        outcome.warnings += manifest["description"].get("warnings", ())
        if live:
            add_comparison(outcome, manifest)
    return outcome


def moved_outcome(store: Store, state: State, target: int | None, options: ChangeOptions) -> Outcome:
    """For making the version `target` live, or with None for a retirement."""
    name = state.name
    live = store.manifest(name, state.live) if state.live else None
    wanted = store.manifest(name, target) if target else None
    outcome = _new_outcome(state, live, wanted, options)
    outcome.changed = target != state.live
    if live and wanted and target and state.live and outcome.changed:
        found = (guard(live["description"], wanted["description"]) for guard in (new_classes, new_column))
        outcome.warnings += [finding[0] for finding in found if finding]
        # Two versions have been compared only if one of them was built while the other was live.
        if store.base(name, target) == state.live:
            add_comparison(outcome, wanted)
        elif store.base(name, state.live) == target:
            add_comparison(outcome, live, backwards=True)
        else:
            add_comparison(outcome, None)
    if options.no_worse is not None:
        require_no_worse(outcome, options.no_worse, wanted)
    return outcome


def _why_built(manifest: Manifest, live: Manifest | None, intact: Manifest | None) -> str:
    """For a new version whose definition says the same as that of the live one."""
    if live and not same(normal(manifest["definition"]), normal(live["definition"])):
        return "Took the same definition from another bundle, or from its own files."
    return f"Built the {'outdated members' if intact is live else 'damaged files'} again."


def _new_outcome(
    state: State, before: Manifest | None, after: Manifest | None, options: ChangeOptions
) -> Outcome:
    old, new = (originals_of(manifest["definition"]) if manifest else {} for manifest in (before, after))
    return Outcome(
        ensemble=state.name,
        version=state.live,
        previous=state.live,
        dry_run=options.dry_run,
        changes=describe(old, new),
        note=one_line(options.note) or None,
        scores_before=before["scores"]
        if before and (not after or old.get("data") == new.get("data"))
        else None,
        scores_after=after["scores"] if after else None,
    )


def add_event(catalog: Catalog, version: int, route: str, text: str, note: str = "") -> None:
    """Add an entry to the history for something that changed which traffic an arm's version gets."""
    report = ChangeReport(changes=[text], note=one_line(note) or None)
    catalog.add_history(version, route, report.model_dump() | {"scores": None})


def history_report(outcome: Outcome, manifest: Manifest | None) -> Json:
    """What the history keeps of a change to `manifest`."""
    return outcome.report() | {"scores": manifest["scores"] if manifest else None}
