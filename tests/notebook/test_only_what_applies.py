"""Reports say nothing that does not apply to the code, or no longer does."""

import pytest
from support.kernel import profiled

APPENDING = "for step in range(10):\n    frames.append(np.ones(200_000))"


def test_a_value_that_is_allocated_once_has_no_rate(kernel):
    report = kernel.profile("""
        table = None
        for step in range(2000):
            if step == 3:
                table = np.ones(60_000)
    """)
    assert [finding["holder"] for finding in report["findings"]] == [None]


def test_cells_forgets_a_leak_whose_holder_was_cleared(fresh_kernel):
    fresh_kernel.run("frames = []\n%memlens auto on")
    for _ in range(4):
        fresh_kernel.run(APPENDING)
    assert fresh_kernel.report("jupyter_memlens.cells()")["leak"] is True
    fresh_kernel.run("frames.clear()")
    report = fresh_kernel.report("jupyter_memlens.cells()")
    assert (report["leak"], report["findings"]) == (False, [])
    assert [part["detail"] for part in report["cells"][0]["parts"]] == ["freed by a later cell"]


def test_top_opens_every_column_that_it_lists(kernel):
    pytest.importorskip("pandas")
    kernel.run("""
        import pandas as pd
        df = pd.DataFrame({"text": [f"{i:0200}" for i in range(50_000)], "a": 1.5, "b": 2.5, "n": range(50_000)})
    """)
    holders = [finding["holder"] for finding in kernel.report("jupyter_memlens.top('df')")["findings"]]
    assert "df['text']" in holders
    for holder in holders:
        assert kernel.run(f"%memlens top {holder}").text.strip().startswith("TOP")


def test_an_exit_in_answer_to_an_interrupt_is_shown_as_the_interrupt(kernel):
    cell = """
        try:
            for step in range(20):
                pass
            raise KeyboardInterrupt
        except KeyboardInterrupt:
            sys.exit(1)
    """
    outcome = kernel.attempt(profiled(cell))
    assert [error["ename"] for error in outcome.contents("error")] == ["KeyboardInterrupt"]
    assert "To exit" not in outcome.text
    assert kernel.attempt(profiled("sys.exit(1)")).error == "SystemExit"


def test_a_cell_magic_may_follow_blank_lines(kernel):
    report = kernel.profile("%%time\nfor i in range(20):\n    pass")
    kernel.run("%%memlens -o spaced\n\n\n%%time\nfor i in range(20):\n    pass")
    spaced = kernel.report("spaced")
    assert (spaced["iterations"], spaced["loop"]["line"]) == (20, report["loop"]["line"] + 2)


def test_a_scan_leads_with_the_total_and_groups_holders_that_are_alike(torch_kernel):
    torch_kernel.run("""
        from types import SimpleNamespace
        import string
        log = SimpleNamespace(**{name: [] for name in string.ascii_lowercase[:20]})
        for step in range(5):
            for name in vars(log):
                getattr(log, name).append(net(x).sum())
    """)
    for arguments in ("", "'log'"):
        report = torch_kernel.scan(arguments)
        [finding] = [finding for finding in report["findings"] if finding["leak"]]
        assert report["summary"].startswith("100 tensors in 20 places keep")
        assert finding["kept_bytes"] == sum(group["pinned_bytes"] for group in report["tensors"])
        assert len(finding["shared_with"]) == 19
    assert "`log.c[*]` keeps 5 tensors" in torch_kernel.run("%memlens scan log.c").text
