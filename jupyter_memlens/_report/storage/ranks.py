"""Which rank of a distributed job this process is, and which of a job's ranks to show."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from jupyter_memlens._report.model import RankSummary, ReportData

# A rank's number and the job's size, from torchrun, mpirun and srun. A launcher may run under a later one.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
_OF_ONE_JOB = ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID")


def _place() -> tuple[int, int] | None:
    """This process's rank, and how many there are."""
    for rank_name, size_name in _LAUNCHERS:
        rank = os.environ.get(rank_name, "")
        size = os.environ.get(size_name, "")
        if rank.isdecimal() and size.isdecimal():
            # Slurm sets these for a single task too, and for the batch script of a job that has several.
            is_alone = rank_name != "RANK" and int(size) < 2
            is_batch_script = rank_name == "SLURM_PROCID" and _is_outside_step()
            return None if is_alone or is_batch_script else (int(rank), int(size))
    return None


def _is_outside_step() -> bool:
    return "SLURM_JOB_ID" in os.environ and "SLURM_STEP_ID" not in os.environ


def rank_of_process() -> int | None:
    place = _place()
    return place[0] if place else None


def job_of_process() -> str:
    """A text that all the ranks of this job have, and most other jobs do not. Empty where there are no ranks."""
    place = _place()
    return " ".join([str(place[1]), *(os.environ.get(name, "") for name in _OF_ONE_JOB)]) if place else ""


def whole_job(ranks: Sequence[ReportData]) -> ReportData:
    """The rank that tells most about the job's fate, with a line for every rank."""
    in_order = sorted(ranks, key=lambda report: report.rank or 0)

    def weight(report: ReportData) -> tuple[bool, bool, bool, int]:
        has_died = report.status in ("killed", "out-of-memory", "limit")
        kept = report.findings[0].kept_bytes if report.leak and report.findings else 0
        return has_died, bool(report.leak), report.status == "error", kept

    lines = [RankSummary(run.rank or 0, run.status, run.leak, run.peak_bytes, run.summary) for run in in_order]
    return replace(max(in_order, key=weight), ranks=lines)
