"""What a profiled cell leaves for the cells after it."""

import pytest


def test_error_aborts_the_cells_queued_behind_it(fresh_kernel):
    cells = ["%%memlens\nfor i in range(20):\n    time.sleep(0.02)\n1 / 0", "reached = True"]
    for cell in cells:
        fresh_kernel.client.execute(cell, stop_on_error=True)
    replies = [fresh_kernel.client.get_shell_msg(timeout=60) for _ in cells]
    assert [reply["content"]["status"] for reply in replies] == ["error", "aborted"]


def test_function_from_a_profiled_cell_runs_in_a_worker_without_this_package(kernel):
    pytest.importorskip("cloudpickle")
    kernel.profile("""
        def triangle(n):
            total = 0
            for i in range(n):
                total += sum([1 for _ in range(i)])
            return total

        triangle(20)
    """)
    kernel.run("""
        import cloudpickle, subprocess
        code = "import pickle, sys; sys.modules['jupyter_memlens'] = None; print(pickle.load(sys.stdin.buffer)(5))"
        worker = subprocess.run([sys.executable, "-c", code], input=cloudpickle.dumps(triangle), capture_output=True)
    """)
    assert kernel.value("(worker.stdout + worker.stderr).decode().strip()") == "10"


def test_function_from_a_profiled_cell_keeps_its_source_and_bytecode(kernel):
    definition = "def count(n):\n    for i in range(n):\n        pass\n"
    kernel.run(definition + "ordinary = count")
    kernel.profile(definition + "count(20)")
    assert kernel.value("__import__('inspect').getsource(count)") == definition
    assert kernel.value("count.__code__.co_code == ordinary.__code__.co_code")


def test_training_gives_the_same_weights_and_random_state(torch_kernel):
    start = "torch.manual_seed(1)\nnet[0].reset_parameters()\nnet[2].reset_parameters()"
    training = """
        scores = []
        for i in range(40):
            opt.zero_grad()
            net(nn.functional.dropout(x)).square().mean().backward()
            opt.step()
            scores.append(net(x).mean())
    """
    state = "[p.sum().item() for p in net.parameters()] + [torch.rand(1).item()]"
    torch_kernel.run(start)
    torch_kernel.run(training)
    plain = torch_kernel.value(state)
    torch_kernel.run(start)
    assert torch_kernel.profile(training)["leak"] is True
    assert torch_kernel.value(state) == plain
