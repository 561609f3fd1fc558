"""A device's readings on their way through a whole recording. The device is made up; tests/gpu has the real ones."""

import pytest
from support.cells import MB, storing_line, verdict

DEVICE = """
    from unittest import mock
    from jupyter_memlens._platform.probes.devices import DeviceMemory

    class Device:
        allocated = peak = reserved = 0

        def take(self, size):
            self.allocated += size
            self.peak = self.reserved = max(self.peak, self.allocated)

        def read(self):
            return {"cuda:0": DeviceMemory(self.allocated, self.reserved, self.peak, 0, 2_000_000_000)}

    device = Device()
    for module in ("gauge", "checkpoints"):
        mock.patch(f"jupyter_memlens._record.metering.{module}.read_devices", device.read).start()
"""


@pytest.fixture
def with_device(fresh_kernel):
    fresh_kernel.run(DEVICE)
    return fresh_kernel


def test_growth_gets_its_line_and_a_forecast_against_the_device(with_device):
    report = with_device.profile("for i in range(40):\n    time.sleep(0.001)\n    device.take(10_000_000)")
    assert (report["leak"], report["findings"][0]["device"]) == (True, "cuda:0")
    assert storing_line(report) == "self.allocated += size"
    assert (report["forecast"]["limit"], report["forecast"]["iterations_left"]) == ("cuda:0", pytest.approx(160, abs=5))
    assert report["timeline"]["series"]["cuda:0 allocated"][-1] == 400 * MB


def test_peak_that_follows_the_input_is_no_leak(with_device):
    report = with_device.profile("""
        for rows in [10] * 20 + [500] + [10] * 19:
            device.take(rows * 1_000_000)
            device.take(-rows * 1_000_000)
    """)
    assert verdict(report) == (False, "input-size")
    assert report["findings"][0]["outliers"][0]["iteration"] == 20
