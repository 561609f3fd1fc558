"""Under torchrun each rank saves its own report, and the comparison names the rank that leaks."""

import socket

import pytest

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
