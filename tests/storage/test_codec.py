import json
import math
import random
import re

import pytest

from jupyter_memlens._report.model import ReportData
from jupyter_memlens._report.storage.codec import from_dict, to_dict


def places(value):
    """Every container and key in a JSON tree."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def test_round_trip(report):
    comparison = ReportData(kind="comparison", runs=[report, ReportData()])
    assert from_dict(json.loads(json.dumps(to_dict(comparison)))) == comparison


def test_the_dict_shares_nothing_with_the_report(report):
    before = json.dumps(to_dict(report))
    for container, _ in list(places(to_dict(report))):
        container.clear()
    assert json.dumps(to_dict(report)) == before


def test_a_watched_nan_still_gives_valid_json(report):
    report.findings[0].outliers[0].value = math.nan
    report.findings[0].points.append([math.inf, 1.0])
    finding = from_dict(json.loads(json.dumps(to_dict(report), allow_nan=False))).findings[0]
    assert (finding.outliers[0].value, finding.points) == (None, [[40.0, 9e6]])


def test_unknown_keys_are_ignored_and_missing_ones_defaulted():
    assert from_dict({"format": 1, "findings": [], "iterations": 4.0, "later": {}}) == ReportData(iterations=4)


@pytest.mark.parametrize("foreign", [[], None, {"cells": []}, {"format": 1}, {"format": "1", "findings": []}])
def test_foreign_json(foreign):
    with pytest.raises(ValueError, match=r"not a memlens report.*--save"):
        from_dict(foreign)


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        from_dict({"format": 2})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"iterations": "40"}, "report.iterations should be a whole number"),
        ({"iterations": True}, "report.iterations should be a whole number"),
        ({"peak_bytes": 10**400}, "report.peak_bytes should be a whole number"),
        ({"seconds": math.nan}, "report.seconds should be a finite number"),
        ({"cause": "gremlins"}, "report.cause should be one of graph, "),
        ({"findings": [{"cause": "graph"}]}, 'report.findings[0] lacks "leak"'),
        ({"timeline": {"x": [1], "seconds": [1], "series": {"peak": []}}}, "report.timeline differ in length"),
        ({"timeline": {"trend": [[1]]}}, "report.timeline.trend should be"),
        ({"runs": [{"runs": [{}]}]}, "report.runs[0] is a comparison inside a comparison"),
    ],
)
def test_damage_is_located(report, change, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        from_dict(to_dict(report) | change)


def test_any_wrong_value_is_refused_or_survives_a_round_trip(report):
    choose = random.Random(0).choice
    for _ in range(500):
        tree = to_dict(report)
        container, key = choose(list(places(tree)))
        container[key] = choose([None, True, -1, 0.5, math.inf, "", "run", [], [[]], [None], {}, {"x": {}}])
        try:
            data = from_dict(tree)
        except ValueError:
            continue
        assert from_dict(json.loads(json.dumps(to_dict(data), allow_nan=False))) == data
