"""Running a cell in two kernels, with the magic and without, and all that can be seen of it."""

import re
import textwrap

from support.corpus import SETUP

# One leak has a holder, so that lines are traced. The other has none, so that the heap is searched.
FOR_LEAKS = """
    import mmap as leak_mmap
    leak_kept, leak_maps = [], []

    def leak_some():
        leak_kept.append(np.ones(150_000))
        leak_maps.append(leak_mmap.mmap(-1, 2_000_000, flags=leak_mmap.MAP_PRIVATE))
        leak_maps[-1].write(bytes(2_000_000))
"""
ROUNDS = 20
NAMESPACE = "{name: repr(value) for name, value in globals().items() if not name.startswith('leak_')}"
RANDOM_STATE = "[random.random(), np.random.rand()]"
HISTORY = re.compile(r"In|Out|_[iod]h|_i+|_i?\d+|___?")


def traceback_lines(outcome):
    """The number and text of the line that each frame points at, except line 1, which differs by design."""
    text = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(outcome.reply.get("traceback", [])))
    return re.findall(r"^-*> *(\d+ (?!#|'%%).*)|(, line \d+)", text, re.MULTILINE)


def observe(kernel, cell):
    kernel.run(SETUP)
    kernel.run(FOR_LEAKS)
    outcome = kernel.attempt(cell)
    namespace = {name: text for name, text in kernel.value(NAMESPACE).items() if not HISTORY.fullmatch(name)}
    return {
        "status": outcome.reply["status"],
        "error": (outcome.error, re.sub(r"\(\d+\.py", "(", outcome.reply.get("evalue", ""))),
        "traceback": traceback_lines(outcome),
        "streams": (outcome.stream("stdout"), re.sub(r"\d+(/\d+)?\.py", "", outcome.stream("stderr"))),
        "result": [content["data"] for content in outcome.contents("execute_result")],
        "own displays": [bundle for bundle in outcome.displays if bundle.get("text/plain", "").isdigit()],
        "Out": kernel.value("[repr(value) for value in Out.values()]"),
        "namespace": {name: re.sub(r" at 0x\w+", "", text) for name, text in namespace.items()},
        "random state": kernel.value(RANDOM_STATE),
    }


def beside_a_leak(cell):
    return f"for leak_round in range({ROUNDS}):\n{textwrap.indent(cell.rstrip(), '    ')}\n    leak_some()\n"


def assert_same(kernels, cell):
    plain, profiling = kernels
    assert observe(profiling, "%%memlens\n" + cell) == observe(plain, "# keeps the line numbers equal\n" + cell)
