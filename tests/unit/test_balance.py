"""The balance of made-up runs, in which it is known where every byte went."""

from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_memlens._diagnose.verdict import diagnose
from jupyter_memlens._recording.holdings import Holding, Progress
from jupyter_memlens._recording.paths import Step
from jupyter_memlens._recording.readings import MALLOC, DeviceReading, Pool, Reading, Row
from jupyter_memlens._recording.run import Collection, LoopRecording, Recording
from jupyter_memlens._report.model import Location

MB = 10**6
STEPS = 50
rates = st.sampled_from([0, 0, MB // 100, MB, 3 * MB])


def run(device, held, garbage, free, native, after_loop):
    """Each of the first four grows by so much an iteration. `after_loop` bytes are then taken by C code."""

    def reading(step, extra=0):
        in_use = step * (sum(held) + garbage + native) + extra
        kept_free = 200 * MB + step * free
        if device == "cpu":
            return Reading(private=in_use + kept_free, pools={MALLOC: Pool(in_use, kept_free)})
        return Reading(pools={MALLOC: Pool(0)}, devices={device: DeviceReading(in_use, in_use + kept_free)})

    holdings = []
    for index, rate in enumerate(held):
        name, size = f"pile{index}", STEPS * rate
        progress = Progress(rate, rate, STEPS, 1)
        holdings += [
            Holding(
                (Step("global", name),), name, False, size, size, STEPS, STEPS, "list", device=device, progress=progress
            )
        ]
    rows = [Row(step, step, reading(step)) for step in range(STEPS + 1)]
    collected = {device: STEPS * garbage}
    loop = LoopRecording(
        "iteration",
        rows,
        location=Location("In[1]", 1, "for"),
        iterations=STEPS,
        steps=STEPS,
        holdings=[holding for holding in holdings if holding.grown],
        has_searched=True,
        collection=Collection(collected),
    )
    return diagnose(Recording("finished", rows, [reading(0), reading(STEPS, after_loop)], [loop], garbage=collected))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    device=st.sampled_from(["cpu", "cuda:0"]),
    held=st.lists(rates, max_size=3),
    garbage=rates,
    free=st.sampled_from([-3 * MB, 0, MB]),
    native=rates,
    after_loop=st.sampled_from([0, 0, 100 * MB]),
)
def test_every_byte_is_in_one_part_and_no_all_clear_leaves_much_unexplained(
    device, held, garbage, free, native, after_loop
):
    report = run(device, held, garbage, free, native, after_loop)
    balance = next(balance for balance in report.balance if balance.device == device)
    parts = {part.name: part.kept_bytes for part in balance.parts}
    assert len(parts) == len(balance.parts)
    assert sum(parts.values()) == balance.grown_bytes == STEPS * (sum(held) + garbage + free + native) + after_loop
    for index, rate in enumerate(held):
        assert parts.get(f"pile{index}", 0) == STEPS * rate
    assert parts.get("garbage", 0) == STEPS * garbage
    assert parts.get("free but not returned", 0) == STEPS * free
    assert parts.get("unexplained", 0) + parts.get("warm-up", 0) == STEPS * native + after_loop
    if report.leak is False:
        assert STEPS * native + after_loop < 20 * MB


def healthy_script(*before_loop, held_in_locals=0):
    """Each stretch before its flat loop is (modules imported, bytes from malloc, bytes that no allocator has)."""
    checkpoints = [Reading(pools={MALLOC: Pool(0)})]
    for modules, in_malloc, outside in before_loop:
        last = checkpoints[-1]
        pools = {MALLOC: Pool(last.allocated + in_malloc)}
        checkpoints += [Reading(last.private + in_malloc + outside, pools=pools, modules=last.modules + modules)]
    rows = [Row(step, step, checkpoints[-1]) for step in range(STEPS + 1)]
    place = Location("train.py", 1, "for")
    loop = LoopRecording(
        "iteration", rows, location=place, iterations=STEPS, steps=STEPS, held_in_locals=held_in_locals
    )
    report = diagnose(Recording("finished", rows, checkpoints, [loop]))
    return report.leak, {part.name: part.kept_bytes // MB for part in report.balance[0].parts}


def test_the_data_of_loaded_libraries_counts_with_their_import():
    assert healthy_script((3000, 330 * MB, 30 * MB)) == (False, {"imports and set-up": 360})


def test_a_model_that_is_built_after_the_imports_adds_to_them():
    stretches = (3000, 330 * MB, 0), (0, 400 * MB, 0)
    assert healthy_script(*stretches, held_in_locals=400 * MB) == (False, {"imports and set-up": 730})
    assert healthy_script(*stretches) == (None, {"imports and set-up": 330, "unexplained": 400})
