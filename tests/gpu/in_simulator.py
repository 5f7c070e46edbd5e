"""Runs under Oclgrind: compares the pickled check on standard input with NumPy."""

import pickle
import sys
from dataclasses import replace

from backpass.building import build
from backpass.checks import selftest
from backpass.runtime.devices import find_device
from backpass.runtime.opencl.queue import Queue

check, data, changes = pickle.load(sys.stdin.buffer)
device = find_device("opencl")
assert "Oclgrind" in device.label, device.label
# Scratch memory stays unwritten, so that a read which comes too early is reported.
Queue.zero = lambda queue, buffer: buffer
# Oclgrind gives a new buffer the record of written bytes of a freed one, and so reports good reads. Free none.
kept, allocate = [], Queue.buffer
Queue.buffer = lambda *args: kept.append(allocate(*args)) or kept[-1]
outcome = selftest.compare(check, device, replace(build.profile_of(device), **changes), data)
print(outcome.detail)
sys.exit(not outcome.passed)
