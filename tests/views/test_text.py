import re
from textwrap import dedent

import pytest
from support import reports

from jupyter_memlens._report.model import Finding, Fix, ReportData
from jupyter_memlens._views.text import progress_line, render_text


def test_an_early_end_follows_the_verdict():
    data = ReportData(status="error", summary="too few iterations", ending="ValueError: bad batch")
    verdict, ending = render_text(data).split("\n")[:2]
    assert verdict == "NOT ENOUGH EVIDENCE  too few iterations"
    assert ending.strip() == "The run ended in an error: ValueError: bad batch."


def test_the_worst_iterations_name_their_samples():
    assert "iteration 23  200 MB  boxes.shape[0] = 290  sample['id'] = 23" in render_text(reports.input_size())


def test_a_comparison_gives_each_runs_verdict():
    verdicts = re.findall(r"^(\S+)  (NOT A LEAK|LEAK)", render_text(reports.comparison()), re.MULTILINE)
    assert verdicts == [("In[3]", "LEAK"), ("In[4]", "NOT A LEAK")]


def test_a_second_leak_is_explained_too_and_its_fix_says_where():
    data = reports.graph_leak()
    fix = Fix("In[3]", 7, "    a = 1\n        b = 2", "    a = 3")
    data.findings.append(Finding("objects", True, "arrays are kept", 30_000_000, holder="cache[*]", fix=fix))
    assert dedent("""\
        next leak  arrays are kept
        held by    cache[*]     30 MB ([*] stands for every item)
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


def test_a_joiner_is_spelled_out_only_where_it_could_hide_in_code():
    emoji = "\N{WOMAN}\N{ZERO WIDTH JOINER}\N{PERSONAL COMPUTER}"
    text = render_text(reports.with_text(f"lo\N{ZERO WIDTH JOINER}ss  # {emoji}"))
    assert f"lo\\u200dss  # {emoji}" in text


def test_the_progress_line():
    expected = "memlens: 12 of 1,000 iterations, +4.3 MB per iteration, 360 MB peak, 1.2 s elapsed, leak so far"
    assert progress_line(reports.running()) == expected
