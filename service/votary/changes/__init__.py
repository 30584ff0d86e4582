"""Changing an ensemble: edits, builds in a child process, rollback, and the models folder."""
