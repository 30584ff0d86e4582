"""What the server answered, and the feedback on it.

The recorder queues each answered batch for the writers that want it, away from the request's path. Answers
and feedback are appended to separate logs, and are joined only when somebody reads them. So a label may
come early, late, twice or corrected, and through any worker.

`outcomes/` keeps every row that has a caller's id. A feature that needs records of its own, such as
experiments, supplies a `RecordWriter` and gives retention a `Claim` to the feedback on them.
"""
