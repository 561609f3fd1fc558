from dataclasses import dataclass

import pytest

from jupyter_memlens._loops.choice import Weight, choose_loops

MB = 10**6


@dataclass(eq=False)
class CalledLoop:
    count: int
    parent: object = None
    started_by: object = None
    is_exact: bool = False
    is_called = is_primary = True
    is_chosen = False

    @property
    def is_settled(self):
        return self.count >= 8

    def ancestors(self):
        return [self.parent] if self.parent else []


@pytest.mark.parametrize(("inner_count", "is_inner_judged"), [(1, False), (50, True)])
def test_a_first_call_outweighs_a_longer_loop_only_if_a_loop_inside_it_can_be_judged(inner_count, is_inner_judged):
    call = CalledLoop(1, started_by="cell line 2")
    inner, later = CalledLoop(inner_count, parent=call), CalledLoop(40)
    weights = {call: Weight(4 * MB, 0.5), inner: Weight(3 * MB, 0.2), later: Weight(0, 1.2)}
    assert choose_loops(weights, (), 1.7).judged is (inner if is_inner_judged else later)
