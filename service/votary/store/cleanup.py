"""Garbage collection: deletes old versions, and deletes a file a day after the last version that needed it.

It keeps the newest versions, the live one, the one that a rollback would return to, every experiment's arms,
and versions with recorded decisions. Any number of workers may run it at once.
"""

import time
from contextlib import suppress

import sqlalchemy as sa

from votary.errors import ConflictError
from votary.store.catalog import Catalog
from votary.store.history import read_kept, read_undo_stack
from votary.store.record_tables import decision_chunks
from votary.store.store import MARKER_PREFIX, Store
from votary.store.tables import adaptations, experiments, orphans, revisions, versions, workers

DAY = 24 * 3600


def drop_old_versions(catalog: Catalog, keep: int) -> None:
    db, name = catalog.db, catalog.name
    kept = read_kept(db, name)
    old = set(sorted(kept)[:-keep]) - {catalog.state.live}
    if not old:
        return
    old -= {read_undo_stack(db, name).rollback_target(kept)}
    for arms in db.scalars(sa.select(experiments.c.arms).where(experiments.c.ensemble == name)):
        old -= set(arms.values())
    recorded = decision_chunks.c  # a past decision is explained by the version that made it
    old -= {
        n
        for n in old
        if db.scalar(sa.select(sa.exists().where(recorded.ensemble == name, recorded.version == n)))
    }
    db.execute(versions.delete().where(versions.c.ensemble == name, versions.c.number.in_(old)))
    for learned in (adaptations, revisions):
        db.execute(learned.delete().where(learned.c.ensemble == name, learned.c.version.in_(old)))


def drop_unneeded_files(store: Store, grace: float = DAY) -> None:
    """Mark and sweep: list unneeded files in `orphans`, and delete those listed for `grace` seconds."""
    markers = {name for name in store.files.names() if name.startswith(MARKER_PREFIX)}
    if others := markers - {store.marker_name()}:
        raise ConflictError(
            "Another database keeps files in the same place, so none is deleted. Give each its own --files "
            f"or, if the other is gone for good, delete the file {min(others)} there."
        )
    present = store.files.digests()
    with store.writing() as db:
        needed = {digest for files in db.scalars(sa.select(versions.c.files)) for digest in files}
        unneeded = present - needed
        marked = set(db.scalars(sa.select(orphans.c.digest)))
        for digest in sorted(marked - unneeded):
            db.execute(orphans.delete().where(orphans.c.digest == digest))
        for digest in sorted(unneeded - marked):
            db.execute(store.insert(orphans).values(digest=digest, since=store.now).on_conflict_do_nothing())
        db.execute(workers.delete().where(workers.c.seen_at < store.now - DAY))
    overdue = orphans.delete().where(orphans.c.since <= store.now - grace)
    for digest in unneeded & marked:
        # A change that needs this file again first deletes the same row, so it waits for this transaction.
        with store.writing() as db:
            if db.execute(overdue.where(orphans.c.digest == digest)).rowcount:
                store.files.remove(digest)
    for path in store.files.leftovers(needed):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime <= time.time() - grace:
                path.unlink()
