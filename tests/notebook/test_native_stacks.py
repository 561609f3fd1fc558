"""`--native` on a C library that is compiled here."""

import shutil
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.linux_probes, pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")]

LIBRARY = """\
#include <stdlib.h>
#include <string.h>

__attribute__((noinline)) char *make_workspace(size_t size) {
    char *workspace = malloc(size);
    memset(workspace, 1, size);
    return workspace;
}

int solve(int size) {
    volatile char *workspace = make_workspace(size);
    return workspace[size / 2];
}

/* It frees the last call's, so the largest block is alive whenever an iteration ends. */
int make_scratch(int size) {
    static char *scratch;
    free(scratch);
    scratch = memset(malloc(size), 1, size);
    return scratch[0];
}
"""
CELL = """
    kept = []
    for step in range(40):
        solver.make_scratch(40_000_000)
        solver.solve(2_000_000)
"""


@pytest.fixture
def load(kernel, tmp_path):
    def compile_and_load(*flags):
        (tmp_path / "solver.c").write_text(LIBRARY)
        command = ["cc", "-O1", "-shared", "-fPIC", *flags, "solver.c", "-o", "libsolver.so"]
        subprocess.run(command, cwd=tmp_path, check=True)
        kernel.run(f"import ctypes; solver = ctypes.CDLL({str(tmp_path / 'libsolver.so')!r})")

    return compile_and_load


def native_finding(report):
    (finding,) = [each for each in report["findings"] if each["cause"] == "native"]
    return finding


def test_first_frame_is_the_function_that_leaks(kernel, load, tmp_path):
    pytest.importorskip("memray")
    load("-g")
    finding = native_finding(kernel.profile(CELL, "--native"))
    place = {"file": str(tmp_path / "solver.c"), "library": str(tmp_path / "libsolver.so")}
    assert finding["native_stack"] == [
        {"function": "make_workspace", "line": 5, **place},
        {"function": "solve", "line": 11, **place},
    ]
    assert finding["location"]["source"] == "solver.solve(2_000_000)"
    assert finding["kept_bytes"] == pytest.approx(80_000_000, rel=0.25)
    assert kernel.value("sys.getprofile()") is None


def test_stripped_library_is_told_from_a_pile_of_arrays(kernel, load, tmp_path):
    pytest.importorskip("memray")
    load("-s")
    report = kernel.profile(f"{CELL}        kept.append(np.ones(300_000))", "--native")
    first = {"function": "make_workspace", "file": None, "line": None, "library": str(tmp_path / "libsolver.so")}
    assert native_finding(report)["native_stack"][0] == first


def test_function_with_no_symbol_is_named_by_its_caller(kernel, load, tmp_path):
    pytest.importorskip("memray")
    exports = tmp_path / "exports"
    exports.write_text("{ global: solve; make_scratch; local: *; };")
    load("-s", f"-Wl,--version-script={exports}")
    finding = native_finding(kernel.profile(CELL, "--native"))
    assert [frame["function"] for frame in finding["native_stack"]] == ["<unknown>", "solve"]
    assert any(each.startswith("Code called by `solve` (libsolver.so)") for each in finding["evidence"])


def test_malloc_that_memray_cannot_see_gets_no_stack(kernel):
    pytest.importorskip("memray")
    kernel.run("import ctypes; libc = ctypes.CDLL(None); libc.malloc.restype = ctypes.c_void_p")
    cell = "for step in range(40):\n    ctypes.memset(libc.malloc(2_000_000), 1, 2_000_000)"
    finding = native_finding(kernel.profile(cell, "--native"))
    assert finding["native_stack"] == []
    assert any("through ctypes" in each for each in finding["evidence"])


def test_finding_without_the_flag_names_it(kernel, load):
    load()
    finding = native_finding(kernel.profile(CELL))
    assert ("--native" in finding["advice"], finding["native_stack"]) == (True, [])


def test_another_profiler_is_left_running(kernel, load):
    pytest.importorskip("memray")
    load()
    kernel.run("profiler = lambda *_: None; sys.setprofile(profiler)")
    report = kernel.profile(CELL, "--native")
    is_still_set = kernel.value("sys.getprofile() is profiler")
    kernel.run("sys.setprofile(None)")
    assert is_still_set
    assert any("Another profiler" in each for each in native_finding(report)["evidence"])


def test_missing_memray_is_named_before_anything_runs(tmp_path):
    (tmp_path / "train.py").write_text("print('ran')")
    without = (
        "import runpy, sys; sys.modules['memray'] = None; runpy.run_module('jupyter_memlens', run_name='__main__')"
    )
    command = [sys.executable, "-c", without, "run", "--native", "train.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "pip install memray" in done.stderr


def test_missing_memray_leaves_the_cell_unrun(kernel):
    kernel.run("memray = sys.modules.get('memray'); sys.modules['memray'] = None")
    outcome = kernel.attempt("%%memlens --native\nprint('ran')")
    kernel.run("del sys.modules['memray']; sys.modules.update({'memray': memray} if memray else {})")
    assert ("pip install memray" in outcome.reply["evalue"], outcome.stream("stdout")) == (True, "")
