"""The length of a loop in called code, read from its header."""

import ast
import random
from types import SimpleNamespace

import pytest

from jupyter_memlens._loops.lengths import length_from_source


class Computed:
    def __len__(self):
        pytest.fail("the user's code was run")


VARIABLES = {"data": [0] * 37, "size": 8, "self": SimpleNamespace(epochs=3), "rate": 0.5, "computed": Computed()}


def length(header, **variables):
    return length_from_source(ast.parse(header, mode="eval").body, VARIABLES | variables)


def random_bound(choices, depth):
    if not depth:
        return choices.choice(["0", "2", "-1", "size", "self.epochs", "len(data)"])
    form = choices.choice(["({} + {})", "({} - {})", "({} * {})", "({} // {})", "min({}, {})", "max({}, {})"])
    return form.format(random_bound(choices, depth - 1), random_bound(choices, choices.randrange(depth)))


def test_a_range_has_the_length_that_python_gives_it():
    choices = random.Random(0)
    for _ in range(500):
        bounds = [random_bound(choices, choices.randrange(3)) for _ in range(choices.randint(1, 3))]
        header = f"range({', '.join(bounds)})"
        try:
            expected = len(eval(header, dict(VARIABLES)))
        except (ValueError, ZeroDivisionError):
            expected = None
        assert length(header) == expected, header


@pytest.mark.parametrize(
    "header", ["range()", "range(rate)", "range(missing)", "range(len(computed))", "range(*data)", "range(min(data))"]
)
def test_a_bound_that_cannot_be_read_gives_no_length(header):
    assert length(header) is None


@pytest.mark.parametrize("name", ["len", "min"])
def test_a_function_of_the_users_is_not_taken_for_the_builtin_of_its_name(name):
    assert length("range(min(len(data), 5))") == 5
    assert length("range(min(len(data), 5))", **{name: print}) is None
