"""Seeded random programs do the same with the magic as without it."""

import random
import textwrap

import pytest
from support.differential import assert_same, beside_a_leak

SIMPLE = [
    "log.append((a, b, random.random()))",
    "a = (a * 3 + b) % 101",
    "b = sum([a\n    for a in range(b % 5)])",
    "log.append({b: a\n    for b in range(3)})",
    "b = sum(a + n for n in numbers(4))",
    "item = Item(a)",
    "item = None",
    "log.append(list(map(lambda n: n + a, range(3))))",
    "log.append(int(np.random.randint(10)))",
]
# Each has the place for a block, and is itself one.
COMPOUND = [
    "for i{n} in range({count}):\n{block}",
    "for i{n} in numbers({count}):\n{block}\n    if a % 7 == 0:\n        break\nelse:\n    log.append('else')",
    "for item in Source({count}):\n    if a % 3 == 0:\n        continue\n{block}",
    "w{n} = 0\nwhile w{n} < {count}:\n    w{n} += 1\n{block}",
    "if a % 2:\n{block}",
    "try:\n{block}\n    1 / (a % 3)\nexcept ZeroDivisionError:\n    log.append('caught')\nfinally:\n    b += 1",
]
FUNCTIONS = [
    "def f{n}(a, b):\n{block}\n    return a\nb = f{n}(a, b)",
    "def g{n}(a, b):\n    yield a\n{block}\n    yield b\nlog.append(list(g{n}(a, b)))",
    "def outer{n}(a, b):\n    def inner():\n        nonlocal a\n        a += 1\n{block}\n    inner()\n    return a\n"
    "a = outer{n}(a, b)",
    "def t{n}(a, b):\n{block}\nthread = threading.Thread(target=t{n}, args=(a, b))\nthread.start()\nthread.join()\n"
    "del thread",
]


def block(chance, depth):
    statements = []
    for _ in range(chance.randint(1, 3)):
        if depth == 0 or chance.random() < 0.35:
            statements.append(chance.choice(SIMPLE))
            continue
        inner = textwrap.indent(block(chance, depth - 1), "    ")
        template = chance.choice(COMPOUND + FUNCTIONS)
        statements.append(template.format(n=chance.randrange(10**6), count=chance.choice([2, 3, 15]), block=inner))
    return "\n".join(statements)


def program(seed):
    digest = "log = [__import__('zlib').crc32(repr(log).encode()), *log[-10:]]"
    return f"a, b = 1, 2\n{block(random.Random(seed), 3)}\n{digest}"


@pytest.mark.parametrize("seed", range(30))
def test_program_behaves_as_without_the_magic(kernels, seed):
    assert_same(kernels, program(seed))


@pytest.mark.long
@pytest.mark.parametrize("seed", range(100, 115))
def test_program_beside_a_leak_behaves_as_without_the_magic(kernels, seed):
    assert_same(kernels, beside_a_leak(program(seed)))
