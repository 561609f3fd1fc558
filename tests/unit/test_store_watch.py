"""A store is blamed only on a line that was seen to begin."""

import subprocess
import sys

JOB = """
import sys
from types import SimpleNamespace

from jupyter_memlens._platform.runtime.every_thread import open_every_thread
from jupyter_memlens._platform.runtime.faults import Faults
from jupyter_memlens._record.investigation.store_watch import StoreWatch
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.paths import Step

kept = []
path = (Step("global", "kept"),)
inspector = SimpleNamespace(scope=lambda loop, frame: SimpleNamespace(value_of=lambda step: kept))
instruments = SimpleNamespace(inspector=inspector, threads=open_every_thread(), faults=Faults())
watch = StoreWatch([Holding(path, "kept[*]", False, 0, 0, 0, 0, "list")], None, instruments)

def begin():
    (watch.begin_iteration(sys._getframe()), kept.append("on a line that had begun"))

def store():
    kept.append("on a line that was seen to begin")

begin()
store()
print(*(moment.ran.line for moment in watch.end_iteration().stores[path]))
"""


def test_the_line_that_is_running_as_the_watch_begins_is_not_blamed(tmp_path):
    """In a process of its own, since here other tests would count as the user's source."""
    script = tmp_path / "job.py"
    script.write_text(JOB)
    blamed = subprocess.check_output([sys.executable, script], text=True).split()
    lines = JOB.splitlines()
    assert [lines[int(number) - 1].strip() for number in blamed] == ['kept.append("on a line that was seen to begin")']
