"""Measuring the step in which torch has run out of memory, in a run without --peak."""

from __future__ import annotations

from jupyter_memlens._platform.runtime.out_of_memory import refusal_in
from jupyter_memlens._record.plugins import RecorderPlugin, Run
from jupyter_memlens._record.variables import Bindings
from jupyter_memlens._recording.run import Recording


class RefusalWatch(RecorderPlugin):
    """Does nothing unless the run ends with such an error."""

    activity = "measuring the step that ran out of memory"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._variables_before = Bindings.of(run.setting.namespace).identities
        self._anatomy = RecorderPlugin(run)

    def stop(self, error: BaseException | None) -> None:
        if refusal_in(error):
            from jupyter_memlens._record.step_plugin import StepAnatomy  # large, and most runs do without it

            self._anatomy = StepAnatomy(self._run, self._variables_before)
            self._anatomy.stop(error)

    def add_to(self, recording: Recording) -> Recording:
        return self._anatomy.add_to(recording)
