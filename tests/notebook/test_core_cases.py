"""What the reports on the core cases say beyond their verdicts."""

import functools

import pytest
from support.cases import report_faults, runnable_case
from support.cells import MB

pytestmark = pytest.mark.linux_probes

FLOW_BYTES, TREE_BYTES, ONE_HOT_BYTES = 6000 * 6144, 6000 * 256, 6000 * 64 * 4


@functools.cache
def report_on(name):
    return runnable_case(name).profile()[0]


def lines_with(report, text):
    lines = [line for line in report["lines"] if text in line["source"]]
    assert lines, f"no line has {text!r}"
    return lines


def line_with(report, text):
    return lines_with(report, text)[0]


def test_outliers_are_named_with_their_box_counts_and_ids():
    finding = report_on("core-box-outliers")["findings"][0]
    worst = finding["outliers"][:3]
    assert {outlier["iteration"]: outlier["value"] for outlier in worst} == {23: 290, 51: 380, 78: 520}
    assert all(str(outlier["iteration"]) in outlier["sample"] and "id" in outlier["sample"] for outlier in worst)
    assert "boxes" in finding["quantity"]


def test_outliers_point_at_the_line_of_the_peak():
    finding = report_on("core-box-outliers")["findings"][0]
    sources = [place["source"] for place in [*finding["calls"], finding["location"]]]
    assert any("best_overlap(anchors, boxes)" in text for text in sources)


def test_mapped_database_is_named_and_sized():
    report = report_on("core-lmdb-cursor")
    mapped = report["timeline"]["series"]["file-backed"]
    assert "data.mdb" in report["summary"] + report["findings"][0]["summary"]
    assert mapped[-1] - mapped[0] == pytest.approx(200 * 512 * 512 * 3, rel=0.2)
    assert report["findings"][0]["advice"]


def test_staged_loop_clears_the_solver_and_names_the_loss():
    report = report_on("core-staged-loss")
    solver, loss = line_with(report, "partition.solve("), line_with(report, "loss = loss_fn(")
    assert solver["peak_bytes"] == pytest.approx(FLOW_BYTES + TREE_BYTES, rel=0.25)
    assert abs(solver["kept_bytes"]) < 0.3 * MB
    assert loss["kept_bytes"] == pytest.approx(ONE_HOT_BYTES, rel=0.25)
    assert line_with(report, "self.members[key] = ")["kept_bytes"] == pytest.approx(ONE_HOT_BYTES, rel=0.25)


def test_staged_loop_names_the_solver_and_clears_the_loss():
    report = report_on("core-native-solver")
    assert line_with(report, "partition.solve(")["kept_bytes"] == pytest.approx(TREE_BYTES, rel=0.25)
    assert abs(line_with(report, "loss = loss_fn(")["kept_bytes"]) < 0.3 * MB


def test_lines_inside_the_solver_tell_kept_from_peak():
    report = report_on("core-native-solver")
    tree = lines_with(report, "n * 256)")  # the malloc and the memset: either may be charged
    flow = lines_with(report, "n * 6144)")
    assert {line["file"] for line in tree + flow} == {"partition.py"}
    assert sum(line["kept_bytes"] for line in tree) == pytest.approx(TREE_BYTES, rel=0.25)
    assert abs(sum(line["kept_bytes"] for line in flow)) < 0.3 * MB
    assert max(line["peak_bytes"] for line in flow) == pytest.approx(FLOW_BYTES, rel=0.25)


def test_metrics_are_detached_at_the_store_since_training_uses_the_metric():
    finding = report_on("core-train-and-test")["findings"][0]
    assert (finding["fix"]["file"], finding["fix"]["line"]) == ("experiment.py", 38)
    assert finding["fix"]["new"].strip() == "scores[metric.__name__][epoch] = metric(self.net, *self.data).detach()"
    assert finding["calls"][0]["file"].startswith("In[")
    assert finding["calls"][0]["line"] == 5


def test_graphs_keep_their_holder_where_a_search_begins_just_before_the_end(start_kernel):
    case = runnable_case("core-train-and-test")
    kernel = start_kernel(case.files)
    kernel.run("""
        from jupyter_memlens._record.investigation.phases import Investigation, Watch

        def is_late(investigation):
            return investigation.loop.parent is None and investigation.loop.count == 36

        def is_snapshot_due(self, real=Watch._is_snapshot_due):
            return is_late(self.investigation) or (self.investigation.loop.count < 20 and real(self))

        Investigation.is_unexplained, Watch._is_snapshot_due = is_late, is_snapshot_due
    """)
    kernel.run(case.sources["setup"])
    assert report_faults(kernel.profile(case.sources["cell"]), case.expect) == {}


def test_saved_states_are_shown_as_too_small_to_be_the_cause():
    graphs, *others = report_on("core-train-and-test")["findings"]
    (states,) = [finding for finding in others if "states" in (finding["holder"] or "")]
    assert "[*]" in graphs["holder"]
    assert states["leak"] is False
    assert states["kept_bytes"] < graphs["kept_bytes"] / 20
