"""Code with no loop under `memlens run`: a real uvicorn server on loopback, and plain threads."""

import json
import signal
import time
import urllib.request

import pytest
from support.command import running

RUN = ("-m", "jupyter_memlens", "run", "--quiet", "--save", "report.json")
SERVER = """
    import socket, uvicorn
    from fastapi import FastAPI

    def main():
        app, answers = FastAPI(), {}

        @app.get("/{number}")
        HANDLER ask(number: int):
            table = answers
            table[KEY] = b"x" * (1_000_000 + number)

        listening = socket.create_server(("127.0.0.1", 0))
        print("ready", listening.getsockname()[1], sep="\\n", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listening])

    main()
"""
THREADS = """
    import threading, time
    seen = []

    def work():
        while True:
            alias = seen
            alias.append(b"x" * 500_000 + b"y")
            time.sleep(0.02)

    threading.Thread(target=work, daemon=True).start()
    print("ready", flush=True)
    time.sleep(4)
"""


def served(tmp_path, handler, key, *, idle=0):
    """The report of a server that has had 160 requests, and then SIGTERM."""
    pytest.importorskip("fastapi")
    pytest.importorskip("uvicorn")
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with running(SERVER.replace("HANDLER", handler).replace("KEY", key), tmp_path, *RUN) as server:
        port = int(server.stdout.readline())
        for number in range(160):
            fetch(f"http://127.0.0.1:{port}/{number}", timeout=30).close()
            time.sleep(0.025)
        time.sleep(idle)
        server.terminate()
        assert (server.communicate(timeout=30)[1], server.returncode) == ("", -signal.SIGTERM)
    return json.loads((tmp_path / "report.json").read_text())


@pytest.mark.linux_probes
@pytest.mark.parametrize(("handler", "idle"), [("def", 0), ("async def", 3)])
def test_a_leak_in_a_handler_gets_its_holder_and_line_also_after_a_quiet_time(tmp_path, handler, idle):
    report = served(tmp_path, handler, "number", idle=idle)
    finding = report["findings"][0]
    assert (report["leak"], report["status"]) == (True, "interrupted")
    assert finding["holder"] == "answers[*] in main()"
    assert finding["location"]["source"].startswith("table[number] =")
    assert finding["kept_bytes"] == pytest.approx(160e6, rel=0.15)


@pytest.mark.linux_probes
def test_a_cache_that_fills_and_levels_off_is_no_leak(tmp_path):
    report = served(tmp_path, "def", "number % 60")
    assert (report["leak"], report["cause"]) == (False, "bounded")


@pytest.mark.linux_probes
def test_a_thread_leaks_while_the_main_one_sleeps(tmp_path):
    with running(THREADS, tmp_path, *RUN) as job:
        assert (job.communicate(timeout=60)[1], job.returncode) == ("", 0)
    report = json.loads((tmp_path / "report.json").read_text())
    finding = report["findings"][0]
    assert (report["leak"], finding["holder"]) == (True, "seen[*]")
    assert finding["location"]["source"].startswith("alias.append(")
