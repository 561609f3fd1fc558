"""A real IPython kernel in a scratch folder, for checks that run cells as a notebook would."""

from __future__ import annotations

import json
import os
import queue
import subprocess
import tempfile
import textwrap
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jupyter_client.manager import KernelManager

Json = dict[str, Any]

REPORT = "memlens_report"
TIMEOUT = 300
REPLY_TIMEOUT = 20  # the reply is sent before the kernel says that it is idle


class CellError(Exception):
    """A cell that had to succeed did not."""


class KernelDied(CellError):
    """The kernel's process ended in mid-cell."""


class NoReply(CellError):
    """The kernel is idle and has not replied, as where an interrupt hits ipykernel's own code after the cell."""


@dataclass
class Outcome:
    """What one cell sent back."""

    reply: Json
    seconds: float
    messages: list[Json] = field(repr=False)

    @property
    def error(self) -> str | None:
        """The name of the exception that ended the cell."""
        return self.reply.get("ename")

    @property
    def displays(self) -> list[Json]:
        """The MIME bundles that the cell displayed or updated, in order."""
        return [content["data"] for content in self.contents("display_data", "update_display_data")]

    @property
    def text(self) -> str:
        """Everything that a front end with nothing but plain text would show."""
        bundles = self.displays + [content["data"] for content in self.contents("execute_result")]
        return "\n".join([self.stream("stdout"), self.stream("stderr"), *(b.get("text/plain", "") for b in bundles)])

    def contents(self, *types: str) -> list[Json]:
        return [message["content"] for message in self.messages if message["msg_type"] in types]

    def stream(self, name: str) -> str:
        return "".join(content["text"] for content in self.contents("stream") if content["name"] == name)


def write_files(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).write_text(source(text), encoding="utf-8")


def source(text: str) -> str:
    """Code from an indented triple-quoted string."""
    return textwrap.dedent(text).lstrip("\n")


def profiled(cell: str, flags: str = "") -> str:
    """The cell under the magic, which binds its report to REPORT."""
    return f"%%memlens -o {REPORT} {flags}".rstrip() + "\n" + source(cell)


class Kernel:
    """Context manager. `files` are written into the kernel's working folder first; `env` adds to its environment."""

    def __init__(
        self, files: dict[str, str] | None = None, env: dict[str, str] | None = None, folder: Path | None = None
    ) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        scratch = Path(self._scratch.name).resolve()
        self.folder = folder or scratch / "notebook"
        self.folder.mkdir(exist_ok=True)
        write_files(self.folder, files or {})
        inherited = {name: value for name, value in os.environ.items() if name != "JPY_SESSION_NAME"}
        private = {"MEMLENS_JOURNAL_DIR": str(scratch / "journals"), "IPYTHONDIR": str(scratch / "ipython")}
        # Between choosing a port and binding it, the kernel of a parallel test may take it.
        sockets = {"transport": "ipc", "ip": str(scratch / "socket")} if os.name == "posix" else {}
        self.manager = KernelManager(**sockets)
        self.manager.start_kernel(
            cwd=str(self.folder), stderr=subprocess.DEVNULL, env=inherited | private | (env or {})
        )
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(timeout=TIMEOUT)

    def __enter__(self) -> Kernel:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
        self._scratch.cleanup()

    def attempt(self, code: str, timeout: float = TIMEOUT, watcher: Callable[[Json], None] | None = None) -> Outcome:
        """Run a cell that may fail. `watcher` sees each message as it arrives."""
        start, messages = time.perf_counter(), []
        request = self.client.execute(source(code), allow_stdin=False, stop_on_error=False)
        while not messages or messages[-1]["content"].get("execution_state") != "idle":
            messages.append(self._next_message(self.client.get_iopub_msg, request, start + timeout))
            if watcher:
                watcher(messages[-1])
        try:
            reply = self._next_message(self.client.get_shell_msg, request, time.perf_counter() + REPLY_TIMEOUT)
        except TimeoutError:
            raise NoReply from None
        return Outcome(reply["content"], time.perf_counter() - start, messages)

    def _next_message(self, receive: Callable[..., Json], request: str, deadline: float) -> Json:
        """Unlike jupyter_client's own wait, this notices a crash at once."""
        while time.perf_counter() < deadline:
            try:
                message = receive(timeout=0.5)
            except queue.Empty:
                if not self.manager.is_alive():
                    raise KernelDied from None
            else:
                if message["parent_header"].get("msg_id") == request:
                    return message
        raise TimeoutError("the cell did not finish")

    def run(self, code: str, timeout: float = TIMEOUT) -> Outcome:
        outcome = self.attempt(code, timeout)
        if outcome.reply["status"] != "ok":
            raise CellError(f"{outcome.error}: {outcome.reply.get('evalue')}")
        return outcome

    def interrupt_on(self, cue: str, code: str, delay: float = 0.0) -> Outcome:
        """Run a cell, and interrupt the kernel `delay` seconds after the cell has printed `cue`."""

        def interrupt(message: Json) -> None:
            if message["msg_type"] == "stream" and cue in message["content"]["text"]:
                time.sleep(delay)
                self.manager.interrupt_kernel()

        return self.attempt(code, watcher=interrupt)

    def value(self, expression: str) -> Any:
        """The value of a JSON-serialisable expression."""
        return json.loads(self.run(f"print(__import__('json').dumps({expression}))").stream("stdout"))

    def report(self, name: str = REPORT) -> Json:
        return self.value(f"{name}.to_dict()")

    def profile(self, cell: str, flags: str = "") -> Json:
        """The report on a cell that has to succeed, with no fault of the profiler's."""
        self.run(profiled(cell, flags))
        report = self.report()
        assert not [note for note in report["notes"] if "memlens failed" in note], report["notes"]
        return report

    def scan(self, arguments: str = "") -> Json:
        return self.report(f"__import__('jupyter_memlens').scan({arguments})")
