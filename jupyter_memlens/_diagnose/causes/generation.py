"""`bounded`: what a generation builds up token by token, and drops as its call returns."""

from __future__ import annotations

from jupyter_memlens._diagnose.loop_memory import LoopMemory
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._report.model import Finding
from jupyter_memlens._units import format_bytes

_FILE_OF_GENERATE = "transformers/generation/utils.py"
_CACHES = ("DynamicCache", "EncoderDecoderCache", "QuantizedCache")


def is_state_of_generation(memory: LoopMemory, holding: Holding) -> bool:
    """A local of transformers' `generate`, or a local KV cache of a decoding loop that has come to its end."""
    root = holding.path[0]
    if root.kind != "local":
        return False
    loop = memory.loop.step_location or memory.loop.location
    if loop and loop.file.replace("\\", "/").endswith(_FILE_OF_GENERATE) and root.scope == loop.function:
        return True
    return memory.recording.status == "finished" and _is_kv_cache(memory, holding)


def _is_kv_cache(memory: LoopMemory, holding: Holding) -> bool:
    """transformers' own, or one whose size `--peak` has measured."""
    if any(hop.type in _CACHES for hop in holding.hops):
        return True
    measured = [parts.kv_cache for parts in memory.recording.step_parts if parts.work == "generation"]
    return any(size / 2 < holding.kept < 2 * size for size in measured)


def generation_finding(memory: LoopMemory, holding: Holding) -> Finding:
    what = "The KV cache" if _is_kv_cache(memory, holding) else f"`{holding.holder}`"
    summary = (
        f"{what} grows by {format_bytes(holding.rate)} with each new token, to "
        f"{format_bytes(memory.kept_now(holding))}, and stops when the generation ends."
    )
    finding = memory.held_finding("bounded", False, summary, holding)
    finding.advice = "The batch size, the length of the prompts and `max_new_tokens` decide how large it gets."
    return finding
