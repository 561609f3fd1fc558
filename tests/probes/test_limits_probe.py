import psutil
import pytest

from jupyter_memlens._platform.probes.limits import Limit, LimitProbe, ThrottleProbe

GIB = 2**30
V1_UNLIMITED = 9223372036854771712
V2_MOUNT = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
V1_MOUNT = "40 36 0:36 {} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"


class Machine:
    """The files of a Linux system with 64 GiB, 60 of them available."""

    def __init__(self, root):
        self.root = root
        self.meminfo()

    def write(self, folder, files):
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (self.root / folder / name).write_text(f"{content}\n")

    def meminfo(self, available=60, swap=0):
        rows = {"MemTotal": 64, "MemFree": 1, "MemAvailable": available, "SwapTotal": swap, "SwapFree": swap}
        self.write("proc", {"meminfo": "\n".join(f"{name}:   {gib * 2**20} kB" for name, gib in rows.items())})

    def join(self, cgroup, mounts):
        self.write("proc/self", {"cgroup": cgroup, "mountinfo": mounts})

    def v2(self, group, limit=None, anon=0, cache=0, shmem=0, swap_limit=None):
        stat = {"anon": anon, "file": cache + shmem, "inactive_file": cache / 4, "active_file": cache * 3 / 4}
        files = {
            "memory.max": "max" if limit is None else limit * GIB,
            "memory.current": (anon + cache + shmem) * GIB,
            "memory.stat": "\n".join(f"{name} {int(gib * GIB)}" for name, gib in stat.items()),
            "memory.swap.max": "max" if swap_limit is None else swap_limit * GIB,
            "memory.swap.current": 0,
        }
        self.write(f"sys/fs/cgroup/{group}", files)

    def v1(self, group, limit=None, anon=0, inherited=None, with_swap=None, swappiness=60):
        own, inherited, with_swap = (
            V1_UNLIMITED if gib is None else gib * GIB for gib in (limit, inherited, with_swap)
        )
        stat = (
            f"hierarchical_memory_limit {min(own, inherited)}\nhierarchical_memsw_limit {with_swap}\n"
            f"total_swap 0\ntotal_inactive_anon {anon * GIB}\ntotal_active_anon 0\ntotal_active_file {GIB}"
        )
        files = {"memory.limit_in_bytes": own, "memory.stat": stat, "memory.swappiness": swappiness}
        self.write(f"sys/fs/cgroup/memory/{group}", files)

    def read(self):
        probe = LimitProbe(self.root)
        return probe.read()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def cgroup(total, headroom):
    return Limit("the cgroup", total * GIB, headroom * GIB, kills=True)


def test_the_real_limit_is_plausible():
    probe = LimitProbe()
    assert probe.machine_bytes == psutil.virtual_memory().total
    assert probe.read().headroom > 0


def test_portable_limit_is_the_machines_and_does_not_kill(monkeypatch):
    monkeypatch.setenv("MEMLENS_PROBES", "portable")
    limit = LimitProbe().read()
    assert (limit.name, limit.total, limit.kills) == ("the machine", psutil.virtual_memory().total, False)


@pytest.mark.linux_probes
class TestLinux:
    def test_the_machine_counts_its_swap_as_headroom(self, machine):
        machine.meminfo(available=10, swap=2)
        assert machine.read() == Limit("the machine", 64 * GIB, 12 * GIB, kills=True)

    def test_without_overcommit_an_allocation_fails_instead(self, machine):
        machine.write("proc/sys/vm", {"overcommit_memory": 2})
        assert not machine.read().kills

    def test_file_cache_is_headroom_and_shared_memory_is_not(self, machine):
        machine.join("0::/", V2_MOUNT)
        machine.v2("", limit=8, anon=2, cache=4, shmem=1)
        assert machine.read() == cgroup(8, 5)

    def test_an_ancestor_filled_by_others_is_nearer(self, machine):
        machine.join("0::/job/step/task", V2_MOUNT)
        machine.v2("job", limit=16, anon=15)
        machine.v2("job/step", limit=8, anon=1)
        machine.v2("job/step/task", anon=1)
        assert machine.read() == cgroup(16, 1)

    @pytest.mark.parametrize(("swap_limit", "headroom"), [(None, 10), (1, 7), (0, 6)])
    def test_swap_counts_as_far_as_any_level_allows(self, machine, swap_limit, headroom):
        machine.meminfo(swap=4)
        machine.join("0::/pod/kernel", V2_MOUNT)
        machine.v2("pod", limit=8, anon=2)
        machine.v2("pod/kernel", anon=2, swap_limit=swap_limit)
        assert machine.read() == cgroup(8, headroom)

    def test_memory_high_is_forecast_and_the_limit_that_kills_stays_guarded(self, machine):
        machine.meminfo(swap=4)
        machine.join("0::/user/kernel", V2_MOUNT)
        machine.v2("user", limit=32, anon=7)
        machine.v2("user/kernel", anon=7, cache=1)
        machine.write("sys/fs/cgroup/user/kernel", {"memory.high": 8 * GIB})
        probe = ThrottleProbe(machine.root)
        assert probe.headroom() == GIB
        assert machine.read() == cgroup(32, 29)

    def test_the_nearest_limit_can_change_during_a_run(self, machine):
        machine.join("0::/", V2_MOUNT)
        machine.v2("", limit=8, anon=2)
        probe = LimitProbe(machine.root)
        machine.v2("", limit=8, anon=9)
        assert probe.read() == cgroup(8, 0)
        machine.v2("", limit=8, anon=2)
        machine.meminfo(available=1)
        assert probe.read().name == "the machine"

    def test_v1_beside_a_v2_mount_that_has_no_memory_controller(self, machine):
        machine.join("4:cpu,cpuacct:/\n3:memory:/slurm/job 1/step\n0::/", V2_MOUNT + V1_MOUNT.format("/"))
        machine.v1("", anon=4)
        machine.v1("slurm/job 1", limit=8, anon=3)
        machine.v1("slurm/job 1/step", anon=1, inherited=8)
        assert machine.read() == cgroup(8, 5)

    @pytest.mark.parametrize("subtree", ["/docker/my\\040box", "/elsewhere"])
    def test_a_container_mounts_its_own_group_and_hides_the_ancestors(self, machine, subtree):
        machine.join("3:memory:/docker/my box", V1_MOUNT.format(subtree))
        machine.v1("", anon=3, inherited=8)
        assert machine.read() == cgroup(8, 5)

    @pytest.mark.parametrize(("settings", "headroom"), [({}, 9), ({"with_swap": 9}, 6), ({"swappiness": 0}, 5)])
    def test_v1_swap(self, machine, settings, headroom):
        machine.meminfo(swap=4)
        machine.join("3:memory:/", V1_MOUNT.format("/"))
        machine.v1("", limit=8, anon=3, **settings)
        assert machine.read() == cgroup(8, headroom)

    def test_a_group_whose_files_are_gone_is_passed_over(self, machine):
        machine.join("0::/gone", V2_MOUNT)
        machine.write("sys/fs/cgroup", {"memory.max": GIB})
        assert machine.read().name == "the machine"
