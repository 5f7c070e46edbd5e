"""Runs a command, and prints its seconds and its peak resident bytes. Its own output goes to standard error.

A process inherits the peak of the one that starts it, so this must be a small process of its own.
"""

import os
import sys
import time

start = time.perf_counter()
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(child, 0)
print([time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)])
sys.exit(os.waitstatus_to_exitcode(status))
