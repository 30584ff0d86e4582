"""Small tables, and a training that no clock cuts short."""

import time

from ensembles.train.training import train
from tests.ensembles.samples import table


def frame(rows=120, classes=("no", "yes")):
    inputs, labels = table(rows, 0, classes)
    return inputs.assign(y=labels)


def trained(found, out, *, seconds=100_000, stack=False, say=print):
    return train(found, out, seconds=seconds, deadline=time.monotonic() + seconds, stack=stack, say=say)
