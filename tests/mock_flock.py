"""The ways in which a cluster's file system treats flock, for a process that imports this.

MOCK_FLOCK is an errno with which every call fails, "local" for a lock that succeeds and that no
other process sees (as between two nodes), or "forbidden" for a test that no lock is asked for.
"""

import fcntl
import os


def flock_that_is(kind):
    def flock(_file, _operation):
        assert kind != "forbidden", "a lock was asked for"
        if kind != "local":
            raise OSError(int(kind), os.strerror(int(kind)))

    return flock


if "MOCK_FLOCK" in os.environ:
    fcntl.flock = flock_that_is(os.environ["MOCK_FLOCK"])
