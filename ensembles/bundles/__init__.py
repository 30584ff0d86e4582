"""Bundles: a built version in one file, which needs no training library to answer.

- `ensembles.bundle_file` is the container, and `ensembles.definition.bundled` reads one as a definition.
- `unpacking` audits what a bundle holds, and `supply` hands that to a build.
- `saving` writes the bundle of an ensemble that was built here, from its `originals`. `real_rows` takes the
  rows of `data` out of it, and `kept_rows` refuses a model that cannot do without them.
- `packing` writes the bundle of a stored version.
"""
