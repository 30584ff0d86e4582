"""A models folder that a test edits and applies step by step, without a server."""

from sklearn.linear_model import LogisticRegression

from tests.servers import people
from tests.votary.changes.helpers import write_folder
from votary.changes.folder_watcher import FolderWatcher
from votary.settings import Settings

WEIGHTS = "combiner: {kind: vote, weights: {a: 1, b: 4}}\n"
ROWS = people()
NEEDS_A_NEW_COLUMN = LogisticRegression().fit(ROWS[["spend"]] / 100, ROWS["churn"])


class Folder:
    """One replica's models folder, whose watcher runs only when the test calls `sync`."""

    def __init__(self, parts, path, name):
        self.parts, self.path, self.name = parts, path, name
        (path / ".votary").mkdir(parents=True)
        self.restart()

    def restart(self):
        parts = self.parts
        self.watcher = FolderWatcher(parts.store, parts.registry, parts.changes, Settings(folder=self.path))

    def file(self, suffix):
        return self.path / f"{self.name}{suffix}"

    def write(self, **what):
        write_folder(self.path, name=self.name, **what)

    def sync(self):
        """Returns how many definitions were due."""
        due = self.watcher.scan()
        for watched in due:
            self.watcher.sync(watched)
        return len(due)

    def edit(self, **what):
        self.write(**what)
        self.sync()

    def swap(self, member, what, **options):
        self.parts.swap(self.name, member, what, **options)

    @property
    def live(self):
        return self.parts.live(self.name)

    @property
    def problem(self):
        return self.parts.problem(self.name)
