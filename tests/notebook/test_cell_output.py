"""What a profiled cell sends to the front end."""

import json

from support.cells import HEALTHY, LEAK
from support.kernel import REPORT, profiled

WIDGET = "application/vnd.jupyter.widget-view+json"


def test_final_output_needs_no_kernel(kernel):
    outcome = kernel.run(profiled(LEAK))
    final = outcome.displays[-1]
    assert any(mime.startswith("application/vnd.jupyter-memlens") for mime in final)
    assert WIDGET not in final
    assert 'data-memlens-iterations="40"' in final["text/html"]
    assert "kept.append(np.ones(250_000))" in final["text/plain"]


def test_output_is_one_display_and_no_stream(kernel):
    outcome = kernel.run(profiled(LEAK))
    assert len(outcome.contents("display_data")) == 1
    assert outcome.contents("stream", "execute_result") == []


def test_view_is_updated_while_the_loop_runs(kernel):
    outcome = kernel.run(profiled("for i in range(60):\n    time.sleep(0.05)\nprint('done', flush=True)"))
    types = [message["msg_type"] for message in outcome.messages]
    during = types[: types.index("stream")]
    assert during.count("comm_msg") + during.count("update_display_data") >= 2


def test_final_output_of_a_long_run_is_small(kernel):
    outcome = kernel.run(profiled("for i in range(5_000_000):\n    pass"))
    assert len(json.dumps(outcome.displays[-1])) < 200_000


def test_text_view_leads_with_the_verdict(kernel):
    for cell, label in ((LEAK, "LEAK"), (HEALTHY, "NOT A LEAK")):
        kernel.profile(cell)
        assert kernel.value(f"str({REPORT})").startswith(label)


def test_report_gives_a_widget(kernel):
    kernel.profile(LEAK)
    assert WIDGET in kernel.run(f"display({REPORT}.widget())").displays[-1]


def test_an_interrupt_that_is_answered_by_exiting_is_still_an_interrupt(kernel):
    """As Lightning's `fit` answers it."""
    cell = """
        try:
            for i in range(3000):
                print("going", flush=True)
                time.sleep(0.01)
        except KeyboardInterrupt:
            raise SystemExit(1)
    """
    final = kernel.interrupt_on("going", profiled(cell), delay=0.3).displays[-1]["text/plain"]
    assert kernel.report()["status"] == "interrupted"
    assert "SystemExit" not in final
