"""Inside another process: what we do there when its doorbell has been asked for something."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter, sleep
from types import FrameType
from typing import Any

from jupyter_memlens._frontends.api.host import Host, Process
from jupyter_memlens._frontends.api.kernel import top_of_all
from jupyter_memlens._platform.runtime.faults import describe_fault
from jupyter_memlens._platform.runtime.frames import frames_from
from jupyter_memlens._platform.runtime.main_thread import is_good_moment, run_in_main
from jupyter_memlens._platform.runtime.objects import instance_variables
from jupyter_memlens._platform.runtime.signals import DeferredSignals
from jupyter_memlens._record.in_worker import record_worker
from jupyter_memlens._record.investigation.inspector import Setting
from jupyter_memlens._record.plugins import Options
from jupyter_memlens._record.recorder import Recorder
from jupyter_memlens._remote.channel import Channel
from jupyter_memlens._remote.messages import Message
from jupyter_memlens._report.model import ReportData
from jupyter_memlens._source.identity import without_cell_texts
from jupyter_memlens._source.ownership import is_users

_WAIT_SECONDS = 0.02
_PATIENCE_SECONDS = 5  # for the main thread to end a recording, after which the report so far is sent
_BEGUN = Message(is_ready=True, has_begun=True)


def serve(descriptor: int, request: str) -> None:
    """On the doorbell's thread, which ends when this returns."""
    channel = Channel(descriptor)
    channel.send(Message(is_ready=True))
    if request == "worker":
        record_worker(channel)
    elif request == "top":
        _send_top(channel)
    elif request == "attach":
        _Attachment(channel).run()


class _MainThreadCall:
    """A function that the main thread runs once, at a good moment. No exception of ours reaches the code there."""

    def __init__(self, function: Callable[[FrameType], None]) -> None:
        self._function = function
        self._turn = threading.Lock()  # taken by whoever runs it, or calls it off
        self._pid = os.getpid()
        self.is_done = False
        self.fault = ""

    @property
    def has_begun(self) -> bool:
        return self._turn.locked()

    def request(self) -> None:
        if not self.has_begun:
            run_in_main(self.run)

    def call_off(self) -> bool:
        """False where it is too late for that."""
        return self._turn.acquire(blocking=False)

    def run(self, frame: FrameType) -> None:
        __tracebackhide__ = True
        if os.getpid() == self._pid and is_good_moment(frame):
            self.run_now(frame)

    def run_now(self, frame: FrameType) -> None:
        __tracebackhide__ = True
        with DeferredSignals(interrupts=True):
            if not self._turn.acquire(blocking=False):
                return
            try:
                self._function(frame)
            except Exception as error:
                self.fault = describe_fault("working inside the process", error)
            finally:
                self.is_done = True


def _run_on_main(function: Callable[[FrameType], None], channel: Channel) -> bool:
    """False where it has failed, or the other side has hung up before it began."""
    call = _MainThreadCall(function)
    while not call.has_begun:
        call.request()
        if channel.wait(_WAIT_SECONDS) and call.call_off():
            return False
    channel.send(_BEGUN)
    while not call.is_done:
        sleep(_WAIT_SECONDS)
    if call.fault:
        channel.send(replace(_BEGUN, refusal=call.fault))
    return not call.fault


def _send_last(channel: Channel, report: ReportData) -> None:
    channel.send(replace(_BEGUN, is_last=True, report=without_cell_texts(ReportData(**vars(report)))))


def _send_top(channel: Channel) -> None:
    reports: list[ReportData] = []

    def take(frame: FrameType) -> None:
        host, namespace = _surroundings()
        reports.append(top_of_all(namespace, _users_frames(frame), host, progress=lambda objects: None))

    if _run_on_main(take, channel):
        _send_last(channel, replace(reports[0], title=_title()))


class _Attachment:
    """A recording with no guard and no journal, which gives way to one that the program starts itself."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._recorder: Recorder | None = None
        self._unsent: list[ReportData] = []
        self._ending = _MainThreadCall(self._end)
        self._report: ReportData | None = None
        self._has_left = threading.Event()
        self._pid = os.getpid()

    def run(self) -> None:
        try:
            if _run_on_main(self._begin, self._channel) and self._recorder is None:
                refusal = "memlens is recording it already. Try again once that recording has ended."
                self._channel.send(replace(_BEGUN, refusal=refusal))
            if self._recorder:
                self._follow()
                self._leave(self._recorder)
        finally:
            self._has_left.set()
            atexit.unregister(self._at_exit)

    def _begin(self, frame: FrameType) -> None:
        if Recorder.current and (Recorder.current.is_attached or not Recorder.current.give_way):
            return
        host, namespace = _surroundings()
        outermost = (_users_frames(frame) or list(frames_from(frame))[::-1])[0].f_code
        origin = outermost.co_filename, outermost.co_name
        setting = Setting(_title(), namespace, host.sources(), origin, list_roots=host.roots)
        options = Options(limit="off", is_attached=True)
        self._recorder = recorder = Recorder(setting, options, self._unsent.append, own_journal=False)
        recorder.give_way = lambda: self._ending.run_now(sys._getframe())
        atexit.register(self._at_exit)
        recorder.start()
        recorder.follow_called_code(recorder.find_loops())

    def _follow(self) -> None:
        """Until the other side asks us to stop or hangs up, or the recording has ended by itself."""
        while not (self._channel.wait(5 * _WAIT_SECONDS) or self._ending.has_begun):
            if self._unsent:
                report = self._unsent[-1]
                self._unsent.clear()
                self._channel.send(replace(_BEGUN, report=without_cell_texts(report)))
        self._channel.lines()

    def _leave(self, recorder: Recorder) -> None:
        """Only the main thread can take our hooks off itself, so this waits for it however long it takes."""
        deadline: float | None = perf_counter() + _PATIENCE_SECONDS
        while not self._ending.is_done:
            self._ending.request()
            sleep(_WAIT_SECONDS if deadline else 10 * _WAIT_SECONDS)
            if deadline and perf_counter() > deadline and not self._ending.has_begun:
                deadline = None
                _send_last(self._channel, replace(recorder.so_far(), status="finished"))
                recorder.stop_sampling()
        if self._report:
            _send_last(self._channel, self._report)

    def _end(self, frame: FrameType) -> None:
        recorder = self._recorder
        assert recorder
        try:
            if self._channel.is_open:
                recorder.conclude(None)
            else:  # nobody is there to read it
                recorder.stop_watching(None)
        finally:
            self._report = recorder.close(None)

    def _at_exit(self) -> None:
        if os.getpid() == self._pid:
            self._ending.run_now(sys._getframe())
            self._has_left.wait(_PATIENCE_SECONDS)


def _users_frames(frame: FrameType) -> list[FrameType]:
    """Outermost first."""
    return [caller for caller in frames_from(frame) if is_users(caller.f_code.co_filename)][::-1]


def _surroundings() -> tuple[Host, dict[str, Any]]:
    """The host and its variables. In a kernel that has not loaded us, it is still a notebook's."""
    shell = _shell()
    if shell is None:
        return Process.host, instance_variables(sys.modules["__main__"])
    from jupyter_memlens._frontends.notebook.host import NotebookHost

    return Process.host if isinstance(Process.host, NotebookHost) else NotebookHost(shell), shell.user_ns


def _shell() -> Any:
    cls = instance_variables(sys.modules.get("IPython.core.interactiveshell")).get("InteractiveShell")
    return cls.instance() if cls and cls.initialized() else None


def _title() -> str:
    program = "a Jupyter kernel" if _shell() else os.path.basename(sys.argv[0] if sys.argv else "") or "Python"
    return f"{program}, process {os.getpid()}"
