"""The guard and the files that we write cost the user nothing, in a script, in a cell and under `auto`."""

import pytest
from support.harm import WAYS, WAYS_WHEN_SLOW, printed_by
from support.kernel import source

pytestmark = pytest.mark.linux_probes

TOKEN = "hf_aB3dE5fG7hJ9kL1mN3pQ5rS7tU9vW1xY3z"
# The machine, as the guard reads it, has 2 GB beyond the process, less what `others` take.
SMALL_MACHINE = """
    import time, numpy, psutil
    from jupyter_memlens._platform.probes.limits import Limit, LimitProbe
    used, others = lambda process=psutil.Process(): process.memory_info().rss, [0]
    total = used() + 2_000_000_000
    LimitProbe.read = lambda _: Limit("the machine", total, total - used() - others[0], True)
"""


@pytest.mark.parametrize("way", WAYS)
def test_a_flat_run_goes_on_when_another_process_takes_the_memory(way, tmp_path):
    code = source(SMALL_MACHINE) + source("""
        for step in range(60):
            numpy.ones(100_000)
            time.sleep(0.04)
            if step == 20:
                others[0] = total - used() - 10_000_000
        print("finished")
    """)
    assert printed_by(code, way, tmp_path).startswith("finished\n")


@pytest.mark.parametrize("way", WAYS_WHEN_SLOW)
def test_a_run_that_grows_into_what_others_leave_is_stopped(way, tmp_path):
    code = source(SMALL_MACHINE) + source("""
        others[0], kept = 1_700_000_000, []
        try:
            for step in range(400):
                kept.append(numpy.ones(200_000))
                time.sleep(0.02)
        finally:
            print(50 < step < 190)
    """)
    assert printed_by(code, way, tmp_path).startswith("True\n")


@pytest.mark.parametrize("block", ["finally", pytest.param("except", marks=pytest.mark.long)])
@pytest.mark.parametrize("way", WAYS_WHEN_SLOW[:2])
def test_a_checkpoint_that_is_saved_after_the_stop_is_whole(way, block, tmp_path):
    pytest.importorskip("torch")
    code = f"""
        import numpy, torch
        features = []
        try:
            for step in range(1000):
                features.append(numpy.ones(200_000))
        {block}:
            torch.save(features, "checkpoint.pt")
            print(step < 999, len(torch.load("checkpoint.pt", weights_only=False)) == len(features))
    """
    assert printed_by(code, way, tmp_path, "--limit 500MB") == "True True\n"


@pytest.mark.parametrize("way", WAYS)
def test_keys_error_texts_and_lines_that_are_not_shown_stay_off_the_disk(way, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)
    code = """
        import os, time
        password = "typed" "-into-the-source"
        token, kept = os.environ["TOKEN"], {"a long key that stands in the source": {}}
        kept["a long key that stands in the source"][token] = []
        for step in range(60):
            kept["a long key that stands in the source"][token].append(b"x" * (8_000_000 + step))
            time.sleep(0.04)
        raise MemoryError("no room for " + token)  # `auto` keeps a journal only of such an ending
    """
    printed_by(code, way, tmp_path, "--save report.html")
    written = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != "train.py"]
    text = "".join(path.read_text(encoding="utf-8") for path in written)
    assert "MemoryError" in text
    assert "['a long key that stands in the source'][<str>]" in text.replace("\\u003c", "<").replace("\\u003e", ">")
    assert not [secret for secret in (TOKEN, "-into-the-source") if secret in text]
