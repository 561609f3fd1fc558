"""A store is blamed only on a line that was seen to begin."""

import sys
from types import SimpleNamespace

from jupyter_memlens._platform.runtime.every_thread import open_every_thread
from jupyter_memlens._platform.runtime.faults import Faults
from jupyter_memlens._record.investigation.store_watch import StoreWatch
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.paths import Step

PATH = (Step("global", "kept"),)
JOB = """\
def begin():
    (watch.begin_iteration(sys._getframe()), kept.append("during a line that had begun"))

def store():
    kept.append("during a line that was seen to begin")
"""


def test_the_line_that_is_running_as_the_watch_begins_is_not_blamed():
    kept = []
    threads = open_every_thread()
    inspector = SimpleNamespace(scope=lambda loop, frame: SimpleNamespace(value_of=lambda step: kept))
    instruments = SimpleNamespace(inspector=inspector, threads=threads, faults=Faults())
    watch = StoreWatch([Holding(PATH, "kept[*]", False, 0, 0, 0, 0, "list")], None, instruments)
    job = {"sys": sys, "watch": watch, "kept": kept}
    exec(compile(JOB, "job.py", "exec"), job)
    try:
        job["begin"]()
        job["store"]()
    finally:
        trace = watch.end_iteration()
        threads.close()
    assert [moment.ran.line for moment in trace.stores[PATH]] == [5]
