"""The files with which gdb queues a pending call in a process, and leaves every register as it found it.

Before version 14, gdb cannot write the vector registers of a CPU that has AMX. A call then fails as it restores them,
and the process goes on with wrong registers. So on x86-64 gdb is told only of the SSE registers, which it writes in
another way, and the call goes through a few instructions that save and restore the wider ones.
"""

from __future__ import annotations

import mmap
from pathlib import Path

QUEUED = "memlens has queued its call"

_SETTINGS = ("auto-load off", "auto-solib-add off", "debuginfod enabled off", "unwindonsignal on")
_X86_64 = 62  # an ELF header's e_machine
_ONLY_SSE = "<target><architecture>i386:x86-64</architecture><osabi>GNU/Linux</osabi></target>"
# (first, second, function, area): calls function(first, second). The mask 0xe7 is x87, SSE, AVX and AVX-512.
_CALL_KEEPING_VECTORS = bytes.fromhex(
    "53 41 54 41 55"  # push rbx; push r12; push r13
    "48 89 cb 49 89 d4"  # mov rbx, rcx; mov r12, rdx
    "b8 e7 00 00 00 31 d2 48 0f ae 23"  # mov eax, 0xe7; xor edx, edx; xsave64 [rbx]
    "41 ff d4 49 89 c5"  # call r12; mov r13, rax
    "b8 e7 00 00 00 31 d2 48 0f ae 2b"  # mov eax, 0xe7; xor edx, edx; xrstor64 [rbx]
    "4c 89 e8 41 5d 41 5c 5b c3"  # mov rax, r13; pop r13; pop r12; pop rbx; ret
)
# The payload goes into pages of its own: the process may have been stopped inside malloc.
_ENTER = """\
handle all nostop noprint pass
handle SIGINT nostop noprint pass
attach {pid}
sharedlibrary libc\\.so
sharedlibrary libpython
set language c
set $add = (int (*)(void *, long)) &Py_AddPendingCall
set $run = (void *) &PyRun_SimpleString
set $map = (long (*)(long, long, int, int, int, long)) &mmap
set $payload = $map(0, {size}, {protection}, {flags}, -1, 0)
restore {payload} binary $payload
"""
_CALL_PLAINLY = "set $status = $add($run, $payload)\n"
# Writing to the area ends the script where it could not be mapped.
_CALL_THROUGH_PAYLOAD = """\
set $area = $map(0, {page}, {writable}, {flags}, -1, 0)
set var *(char *) $area = 0
set $status = ((int (*)(void *, long, void *, long)) $payload)($run, $payload + {code_size}, $add, $area)
call ((int (*)(long, long)) &munmap)($area, {page})
"""
_TELL = f"if $status == 0\n  echo {QUEUED}\\n\nend\n"


def prepare_gdb(pid: int, source: str, stem: Path) -> list[str]:
    """Writes the files that make `pid` run `source`, each named `stem` and a suffix, and returns gdb's arguments."""
    payload = stem.with_suffix(".payload")
    commands = stem.with_suffix(".gdb")
    settings = list(_SETTINGS)
    if _is_x86_64(pid):
        description = stem.with_suffix(".xml")
        description.write_text(_ONLY_SSE)
        settings.append(f"tdesc filename {description}")
        code = _CALL_KEEPING_VECTORS
        protection = mmap.PROT_READ | mmap.PROT_EXEC
        call = _CALL_THROUGH_PAYLOAD
    else:
        code = b""
        protection = mmap.PROT_READ
        call = _CALL_PLAINLY
    size = payload.write_bytes(code + source.encode() + b"\0")
    commands.write_text(
        (_ENTER + call + _TELL).format(
            pid=pid,
            payload=payload,
            size=size,
            code_size=len(code),
            protection=protection,
            writable=mmap.PROT_READ | mmap.PROT_WRITE,
            flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS,
            page=mmap.PAGESIZE,
        )
    )
    before_attaching = [word for setting in settings for word in ("-iex", f"set {setting}")]
    return ["-nx", "-batch", "--readnever", *before_attaching, "-x", str(commands)]


def _is_x86_64(pid: int) -> bool:
    with open(f"/proc/{pid}/exe", "rb") as executable:
        return int.from_bytes(executable.read(20)[18:], "little") == _X86_64
