"""`votary serve`, killed with SIGKILL as soon as the function that DIE_AFTER names has returned."""

import os
import pkgutil
import signal

from votary.cli import main

if __name__ == "__main__":
    owner, _, name = os.environ["DIE_AFTER"].rpartition(".")
    original = getattr(pkgutil.resolve_name(owner), name)

    def dying(*arguments, **keywords):
        original(*arguments, **keywords)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(pkgutil.resolve_name(owner), name, dying)
    main()
