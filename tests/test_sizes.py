import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_memlens._sizes import parse_limit
from jupyter_memlens._units import format_bytes

TOTAL = 10**10


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("8G", 8 * 10**9),
        ("8gb", 8 * 10**9),
        ("8 GiB", 8 * 2**30),
        ('"8 GiB"', 8 * 2**30),
        ("8\N{NO-BREAK SPACE}GB", 8 * 10**9),
        ("512Mi", 512 * 2**20),
        ("1.5GB", 1_500_000_000),
        (".5T", 5 * 10**11),
        ("600000kB", 600 * 10**6),
        ("5000000B", 5 * 10**6),
        ("80%", 8 * 10**9),
        ("100 %", TOTAL),
        (" OFF ", None),
    ],
)
def test_sizes_as_people_type_them(text, expected):
    assert parse_limit(text, TOTAL) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is not a size"),
        ("lots", "is not a size"),
        ("8 GB please", "is not a size"),
        ("nanG", "is not a size"),
        ("9" * 400 + "G", "is not a size"),
        ("8", "has no unit"),
        ("0GB", "is not above zero"),
        ("-1G", "is not above zero"),
        ("1,500MB", "has a comma"),
        ("120%", "is more than all"),
        ("8kB", "is below 1 MB"),
    ],
)
def test_nonsense_is_refused_with_cause_and_remedy(text, cause):
    with pytest.raises(ValueError, match=f"{cause}.*such as 8GB"):
        parse_limit(text, TOTAL)


@settings(derandomize=True, deadline=None)
@given(st.integers(10**6, 10**14))
def test_any_size_that_a_report_prints_can_be_typed_back(size):
    assert parse_limit(format_bytes(size), TOTAL) == pytest.approx(size, rel=0.05)
