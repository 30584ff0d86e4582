"""The store, the registry and `Changes` of one worker, run in this process without a server."""

from contextlib import ExitStack, contextmanager

import pandas as pd

from tests.servers import ROW, wait_for
from tests.votary.changes.helpers import saved
from votary.changes.edits import swap_member
from votary.changes.operations import Changes
from votary.changes.options import ChangeOptions
from votary.registry import Registry
from votary.settings import Settings
from votary.store import Store


class Parts:
    """Builds are real. All of them share one build process, so only the first waits for imports."""

    def __init__(self, settings):
        self.store = Store(settings)
        self.registry = Registry(self.store, settings)
        self.failed_builds = []
        self.changes = Changes(self.store, self.registry, settings, self.failed_builds.append)

    def upload(self, what):
        content = what if isinstance(what, bytes) else saved(what)
        return self.store.files.local.write(lambda out: out.write(content))

    def create(self, name, **keys):
        """An ensemble of the models 0 and 1, as the members `a` and `b`."""
        definition = {"members": {"a": self.upload(0), "b": self.upload(1)}, **keys}
        return self.changes.change(name, lambda _: definition, ChangeOptions("apply"), create=True)

    def swap(self, name, member, what, **options):
        options = ChangeOptions("swap", **options)
        edit = swap_member(member, {"path": self.upload(what)}, allow=options.allow)
        return self.changes.change(name, edit, options)

    def rollback(self, name, version=None, **options):
        return self.changes.rollback(name, version, ChangeOptions("rollback", **options))

    def retire(self, name, **options):
        return self.changes.retire(name, ChangeOptions("retire", **options))

    def start_experiment(self, name):
        """The experiment `x`, whose arm `new` has the model 9 as its member `b`."""
        edit = swap_member("b", {"path": self.upload(9)})
        arm = self.changes.prepare(name, edit, ChangeOptions("arm"))[0].version
        control = self.store.state(name).live
        self.changes.start_experiment(name, "x", control=control, arms={"new": arm}, plan={"mode": "shadow"})

    def end_experiment(self, name, promote=None):
        return self.changes.end_experiment(name, "x", ChangeOptions("promote"), promote)

    def live(self, name):
        """The version that is served, and its probability of "yes" for ROW."""
        version = self.registry.get(name).live
        return version.number, version.ensemble.predict_proba(pd.DataFrame([ROW]))[0, 1]

    def problem(self, name):
        return self.registry.current_problems().ensembles.get(name)


@contextmanager
def running(state, **settings):
    parts = Parts(Settings(state=state, build_nice=0, **settings))
    with ExitStack() as stack:
        stack.enter_context(parts.registry)
        stack.enter_context(parts.changes)
        wait_for(lambda: parts.registry.ready)
        yield parts
