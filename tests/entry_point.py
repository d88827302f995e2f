"""The command line, run inside the test's own process, which has torch loaded already."""

import sys
from unittest import mock

from policytune.script.run import main


def status_of(*arguments):
    with mock.patch.object(sys, "argv", ["policytune", *map(str, arguments)]):
        try:
            main()
        except SystemExit as end:
            return end.code
    return 0
