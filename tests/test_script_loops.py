"""Which of a script's loops is measured, and what is said when none can be."""

import json

import pytest

SETUP = """\
import os, sys, threading, torch
def make(size):
    model = torch.nn.Linear(size, size)
    return model, torch.optim.SGD(model.parameters(), 0.1)
def step(model, optimizer):
    model(torch.ones(2, model.in_features)).sum().backward()
    optimizer.step()
def train(size, steps):
    made = make(size)
    for _ in range(steps):
        step(*made)
"""
TWO_LOOPS = {
    "statements": "a = make(2)\nfor _ in range(20): step(*a)\nb = make(64)\nwhile True: step(*b)",
    "calls": "train(2, 20)\ntrain(64, 1000)",
    "one statement": "for size in (2, 64):\n    train(size, 20)",
}


def profile(project, code, *options, expect=0):
    project.write("train.py", SETUP + code)
    done = project.torchgate("profile", "--format", "json", *options, "train.py", expect=expect)
    return json.loads(done.out)


def flops(found):
    return found["workloads"][0]["costs"][0]["total"]


@pytest.mark.parametrize("code", TWO_LOOPS.values(), ids=TWO_LOOPS)
def test_a_later_loop_is_noted_and_can_be_chosen(project, code):
    found = profile(project, code)
    [note] = found["findings"]
    assert (note["rule"], note["status"], flops(found)) == ("loop", "note", 2 * 2 * 2 * 2 * 2)
    assert f"loop 1 at train.py:{found['workloads'][0]['loop']['line']} " in note["message"]
    assert "loop 2 at train.py:" in note["message"] and "--loop N" in note["advice"]
    found = profile(project, code, "--loop", "2")
    assert (found["findings"], flops(found)) == ([], 2 * 2 * 2 * 64 * 64)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("train(2, 5)\ntrain(64, 50)", "both loop 1 at train.py:10 (from train.py:12) and loop 2"),
        ("train(2, 10**6)\ntrain(64, 50)", "another follows at train.py:13"),
        ("train(2, 20)\nthreading.Event().wait()\ntrain(64, 50)", "another follows at train.py:14"),
        ("b = make(8)\ntrain(2, 10**6)", "the SGD with 72 parameters took no step"),
        ("train(2, 10**6)\nfor x in []:\n    x.backward()", "another follows at train.py:13"),
    ],
)
def test_other_signs_of_a_second_loop(project, code, words):
    [note] = profile(project, code)["findings"]
    assert words in note["message"]


@pytest.mark.parametrize(
    "code",
    [
        "a = make(2)\nfor epoch in range(9):\n    for _ in range(3): step(*a)",
        "a, b = make(2), make(4)\nfor _ in range(50):\n    step(*a)\n    step(*b)",
        "if sys.argv:\n    train(2, 12)\nelse:\n    train(4, 12)",
        "train(2, 12)\nos._exit(1)",
        "train(2, 12)\nraise ValueError",
    ],
)
def test_one_loop_gets_no_note_whatever_follows_it(project, code):
    found = profile(project, code)
    assert found["findings"] == [] and flops(found)


def test_a_hook_piles_up_on_the_line_of_the_optimizers_step(project):
    code = "m, o = make(2)\nwhile True:\n    m.register_forward_hook(lambda *_: None)\n    m(torch.ones(2)); o.step()"
    [found] = profile(project, code)["findings"]
    assert (found["rule"], found["locations"][0]["line"]) == ("growth", 14)


def test_a_loop_that_does_not_exist_lists_those_that_do(project):
    [error] = profile(project, "train(2, 12)", "--loop", "3", expect=3)["findings"]
    assert error["message"] == "the script has no loop 3"
    assert "loop 1 at train.py:10" in error["advice"]


THREAD = "thread = threading.Thread(target=train, args=(2, STEPS))\nthread.start()\n"


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (THREAD.replace("STEPS", "10**9") + "thread.join()", "in a thread of its own"),
        (THREAD.replace("STEPS", "5"), "in a thread of its own"),
        (THREAD.replace("STEPS", "None") + "thread.join()", "after a thread raised TypeError"),
        ("os.execv(sys.executable, [sys.executable, '-c', 'pass'])", "os.exec"),
    ],
)
def test_a_script_that_cannot_be_followed_is_told_why(project, code, words):
    [error] = profile(project, code, expect=3)["findings"]
    assert words in error["message"]


def test_shapes_only_says_that_it_turns_compile_off(project):
    code = "model, optimizer = make(8)\nmodel = torch.compile(model)\nwhile True: step(model, optimizer)"
    [note] = profile(project, code, "--shapes-only")["findings"]
    assert "turns torch.compile off" in note["message"] and note["locations"][0]["line"] == 13
