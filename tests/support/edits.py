"""Applying the edit of a report to the cell that it is about."""


def with_fix(cell, fix):
    lines = ["%%memlens", *cell.splitlines()]
    old = fix["old"].splitlines()
    start = fix["line"] - 1
    assert lines[start : start + len(old)] == old
    lines[start : start + len(old)] = fix["new"].splitlines()
    return "\n".join(lines[1:])
