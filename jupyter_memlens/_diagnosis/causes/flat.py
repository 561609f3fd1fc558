"""`none`: nothing grows, or too little is known to say."""

from __future__ import annotations

from jupyter_memlens._diagnosis.causes.input_size import as_outlier, worst_peaks
from jupyter_memlens._diagnosis.pool import NOTABLE, Pool, place_at
from jupyter_memlens._model import Finding
from jupyter_memlens._units import MB, format_bytes


def peak_of(pool: Pool) -> int:
    name = "peak" if pool.is_host else f"{pool.device} peak"
    return max(row.levels.get(name, 0) for row in pool.evidence.rows)


def flat_finding(pool: Pool) -> Finding:
    trend, rows = pool.trend, pool.evidence.rows
    over, peak = pool.moment_text(rows[-1].x), format_bytes(peak_of(pool))
    step = pool.change(pool.series)
    if trend.grown > MB:
        summary = (
            f"Memory grows only {pool.growth_text(trend.rate, trend.grown).removeprefix('+')}, and peaks at {peak}."
        )
        finding = pool.finding("none", False, summary, trend.grown, trend.rate)
    elif trend.levels_off_at is not None and step > NOTABLE:
        summary = f"Memory rose {format_bytes(step)} once, after {pool.moment_text(trend.levels_off_at)}"
        finding = pool.finding("none", False, f"{summary}, with no steady growth. It peaks at {peak}.", step)
    else:
        finding = pool.finding("none", False, f"Memory is flat over {over}, and peaks at {peak}.", 0)
    warm_up = pool.rows[0].levels["private"] - rows[0].levels["private"]
    if warm_up > NOTABLE and pool.evidence.axis != "second":
        finding.evidence.append(f"The first {pool.evidence.axis} took {format_bytes(warm_up)}, once.")
    if worst := [peak for peak in worst_peaks(pool) if peak.exact and peak.size > 5 * NOTABLE]:
        finding.outliers = list(map(as_outlier, worst))
        place_at(finding, pool.evidence.peak_stack)
        finding.evidence.append(
            "Some iterations peak far above the rest, and no size among the loop's variables explains it."
        )
        finding.advice = "Name a quantity that might, as in --watch 'len(sample)', and run the cell again."
    return finding


def ran_out_finding(pool: Pool) -> Finding:
    """For a run that met its limit with no steady growth to blame."""
    evidence = pool.evidence
    held = pool.rows[-1].levels["private"] + pool.rows[-1].levels["shared"]
    if evidence.status == "limit":
        summary = f"The run met its memory limit at {format_bytes(held)}."
    else:
        summary = f"One allocation was more than memory allowed, with {format_bytes(held)} held at the time."
    finding = pool.finding("none", False, summary, held)
    place_at(finding, evidence.error_stack)
    finding.evidence += [f"`{name}` holds {format_bytes(size)}." for name, size in evidence.largest if size > NOTABLE]
    finding.advice = "Make that step smaller (batches, chunks, a narrower dtype), or free what is no longer needed."
    return finding
