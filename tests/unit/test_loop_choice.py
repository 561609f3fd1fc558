from dataclasses import dataclass

from jupyter_memlens._loops.choice import Weight, choose_loops

MB = 10**6


@dataclass(eq=False)
class CalledLoop:
    count: int
    parent: object = None
    started_by: object = None
    is_called = True
    is_chosen = False

    @property
    def is_settled(self):
        return self.count >= 8


def judged(weights):
    return [choice.judged for choice in choose_loops(weights, ()) if not choice.is_set_up]


def test_a_loop_that_keeps_memory_is_judged_however_briefly_it_ran():
    brief, idle, long = CalledLoop(60), CalledLoop(10), CalledLoop(20)
    assert judged({brief: Weight(120 * MB, 0.001), idle: Weight(0, 1), long: Weight(0, 1000)}) == [long, brief]


def test_a_first_call_is_judged_only_by_a_loop_inside_it():
    for inner_count in (1, 50):
        call = CalledLoop(1, started_by="cell line 2")
        inner, later = CalledLoop(inner_count, parent=call), CalledLoop(40)
        weights = {call: Weight(4 * MB, 0.5), inner: Weight(3 * MB, 0.2), later: Weight(0, 1.2)}
        assert judged(weights) == ([later, inner] if inner_count == 50 else [later])


def test_each_loop_of_a_few_epochs_that_keeps_memory_is_judged():
    epochs = CalledLoop(3)
    training, evaluation = CalledLoop(600, parent=epochs), CalledLoop(40, parent=epochs)
    weights = {epochs: Weight(60 * MB, 100), training: Weight(0, 99), evaluation: Weight(90 * MB, 1)}
    assert judged(weights) == [training, evaluation]


def test_a_loop_that_builds_a_model_is_set_up_only_if_another_follows():
    layers, training = CalledLoop(12), CalledLoop(100)
    building = Weight(80 * MB, 5, builds_object=True)
    assert [
        (choice.judged, choice.is_set_up) for choice in choose_loops({layers: building, training: Weight(0, 1)}, ())
    ] == [
        (training, False),
        (layers, True),
    ]
    assert judged({training: Weight(0, 1), layers: building}) == [layers]
