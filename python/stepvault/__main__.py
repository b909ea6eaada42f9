"""The `stepvault` command, which is the C program that came with this package."""

import os
import signal
import sys

from ._paths import built


def main() -> None:
    # Python ignores SIGPIPE, and an ignored signal would stay so across exec.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    program = str(built("bin/stepvault"))
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
