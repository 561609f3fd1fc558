import re
from textwrap import dedent

import pytest
from support import reports

from jupyter_memlens._report.model import Finding, Fix, ReportData
from jupyter_memlens._views.text import progress_line, render_text


def test_a_leak_is_explained_in_full():
    assert render_text(reports.graph_leak()) == dedent("""\
        LEAK  autograd graphs are kept: +4.3 MB an iteration, 172 MB after 40 iterations
              at this rate memory runs out in about 5,300 iterations

        held by    results[*]['rmse']     320 tensors, 1.3 kB of data pinning 170 MB
        stored at  experiment.py:38 in Test.run, called from cell line 5
        why        320 tensors still have a grad_fn
        fix        - scores[name][epoch] = metric(self.net)
                   + scores[name][epoch] = metric(self.net).detach()
        advice     Store it without its graph, with `.detach()`.

        also       results[*]['states'] grows 50 kB an iteration

           kept      peak        In[3]
        +4.3 MB     13 MB     5  results.append(test.run())
           kept      peak        experiment.py, Test.run
        +4.3 MB  ≥ 9.0 MB  > 38  scores[name][epoch] = metric(self.net)

        run        40 iterations, +4.3 MB an iteration, 481 MB peak, 23 GB headroom (the machine), 4.0 s elapsed""")


def test_a_healthy_run_is_short():
    expected = "NOT A LEAK  memory is flat\n\nrun        40 iterations, 309 MB peak, 4.0 s elapsed"
    assert render_text(reports.flat()) == expected


def test_an_early_end_follows_the_verdict():
    data = ReportData(status="error", summary="too few iterations", ending="ValueError: bad batch")
    verdict, ending = render_text(data).split("\n")[:2]
    assert verdict == "NOT ENOUGH EVIDENCE  too few iterations"
    assert ending.strip() == "ended in an error: ValueError: bad batch"


def test_the_worst_iterations_name_their_samples():
    assert "iteration 23  200 MB  boxes.shape[0] = 290  sample['id'] = 23" in render_text(reports.input_size())


def test_a_scan_lists_its_tensors():
    assert render_text(reports.scan()).endswith(
        dedent("""\
        holder              pinned     own  count  graphs    shape   dtype    device  grad_fn
        results[*]['rmse']  170 MB  1.3 kB    320  pile up   scalar  float32  cpu     SqrtBackward0
        loss                9.0 kB    64 B      1  one step  8x2     float32  cpu     MulBackward0""")
    )


def test_a_comparison_gives_each_runs_verdict():
    verdicts = re.findall(r"^(\S+)  (NOT A LEAK|LEAK)", render_text(reports.comparison()), re.MULTILINE)
    assert verdicts == [("In[3]", "LEAK"), ("In[4]", "NOT A LEAK")]


def test_a_second_leak_is_explained_too_and_its_fix_says_where():
    data = reports.graph_leak()
    fix = Fix("In[3]", 7, "    a = 1\n        b = 2", "    a = 3")
    data.findings.append(Finding("objects", True, "arrays are kept", 30_000_000, holder="cache[*]", fix=fix))
    assert dedent("""\
        and        arrays are kept
        held by    cache[*]     30 MB
        fix        at cell line 7
                   - a = 1
                   -     b = 2
                   + a = 3
        """) in render_text(data)


@pytest.mark.parametrize("character", ["\x1b", "\r", "\x07", "\x9b", "\u202e", "\ud800"], ids=ascii)
def test_control_characters_are_spelled_out(character):
    text = render_text(reports.with_text(f"a{character}[2J"))
    assert character not in text
    assert f"a{ascii(character)[1:-1]}[2J" in text


def test_the_progress_line():
    expected = "memlens: 12 of 1,000 iterations, +4.3 MB an iteration, 360 MB peak, 1.2 s elapsed, leak so far"
    assert progress_line(reports.running()) == expected
