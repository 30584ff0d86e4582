"""Runs native members in child processes, so that users' code cannot hang, crash or bloat a worker.

`members` puts a stand-in in the place of each native member of a version. The stand-in sends its rows to a
`pool` of processes. `process` is the worker's end of one of those, and `child` is the other end. All are
forked by one `fork_server`. `failures` logs, counts and remembers what goes wrong. `offline` has
the stand-ins of `votary predict`.

No pool library fits. Loky cannot end one task. Pebble can, but an idle process that is killed breaks its
whole pool, its size is fixed, and each call passes through three threads.
"""
