"""Under torchrun each rank saves its own report, and the comparison names the rank that leaks."""

import re
import socket
import subprocess
import sys

import pytest
from support.command import in_folder
from support.kernel import write_files

import jupyter_memlens

TRAINING = """
    import torch
    import torch.distributed as dist
    from torch import nn

    import jupyter_memlens

    dist.init_process_group("gloo")
    net = nn.Sequential(nn.Linear(16, 1024), nn.Tanh(), nn.Linear(1024, 1))
    parallel = nn.parallel.DistributedDataParallel(net)
    opt = torch.optim.SGD(net.parameters(), lr=0.001)
    x, scores = torch.randn(256, 16), []

    with jupyter_memlens.record(save="run.json") as run:
        for step in run.track(range(60)):
            opt.zero_grad()
            parallel(x).square().mean().backward()
            opt.step()
            if dist.get_rank() == 1:
                scores.append(net(x).mean())
    dist.destroy_process_group()
"""


UNCHANGED = TRAINING.replace('with jupyter_memlens.record(save="run.json") as run:', "if True:").replace(
    "run.track(range(60))", "range(60)"
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.linux_probes
@pytest.mark.parametrize(
    ("code", "launcher"),
    [(TRAINING, []), (UNCHANGED, ["-m", "jupyter_memlens", "run", "--save", "run.json"])],
    ids=["record", "memlens run"],
)
@pytest.mark.long
def test_comparison_names_the_one_rank_that_leaks(code, launcher, run_script, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    loopback = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    done = run_script(code, "-m", "torch.distributed.run", "--nproc-per-node=2", *loopback, *launcher)
    assert done.stderr.count("held by    scores[*]") == 1

    files = sorted(tmp_path.glob("run*.json"))
    assert [file.name for file in files] == ["run.rank0.json", "run.rank1.json"]
    comparison = jupyter_memlens.compare(*files)
    assert [(run.rank, run.leak, run.iterations) for run in comparison.runs] == [(0, False, 60), (1, True, 60)]
    assert comparison.runs[1].findings[0].holder == "scores[*]"
    assert "rank 1" in comparison.summary.lower()


KILLED = """
    import os, signal, time
    kept = []
    for step in range(2000):
        time.sleep(0.02)
        if os.environ["RANK"] == "1":
            kept.append(b"x" * (1_000_000 + step))
            if step == 150:
                os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.linux_probes
def test_last_shows_every_rank_in_a_line_and_the_killed_one_in_full(memlens, tmp_path):
    pytest.importorskip("torch")
    write_files(tmp_path, {"train.py": KILLED})
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [sys.executable, *torchrun, f"--master-port={free_port()}", "-m", "jupyter_memlens", "run", "train.py"]
    assert subprocess.run(command, timeout=300, **in_folder(tmp_path)).returncode != 0
    shown = memlens("last").stdout
    assert shown.startswith("LEAK  `kept[*]`")
    assert "the run of train.py, rank 1 that began on" in shown
    assert re.search(r"rank 0 +interrupted +NOT A LEAK.*\nrank 1 +killed +LEAK", shown)


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({"SLURM_PROCID": "1", "SLURM_NTASKS": "2", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"}, "run.rank1.json"),
        ({"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}, "run.rank3.json"),
        ({"PMI_RANK": "0", "PMI_SIZE": "2"}, "run.rank0.json"),
        ({"RANK": "5", "WORLD_SIZE": "8", "SLURM_PROCID": "1", "SLURM_NTASKS": "2"}, "run.rank5.json"),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "1"}, "run.json"),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4", "SLURM_JOB_ID": "7"}, "run.json"),
    ],
)
def test_each_launchers_ranks_save_a_file_each(memlens, tmp_path, variables, name):
    write_files(tmp_path, {"train.py": "pass"})
    memlens("run", "--save", "run.json", "train.py", env=in_folder(tmp_path)["env"] | variables)
    assert [path.name for path in tmp_path.glob("run*.json")] == [name]
