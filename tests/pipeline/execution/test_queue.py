from types import SimpleNamespace

import pytest

from pipeline.actions.tuning import budgets, candidates
from pipeline.config.schema import Run
from pipeline.execution.cluster import Node
from pipeline.execution.queue import Job, Queue, Request
from pipeline.plan import Trial

GB = 1 << 30
HEAD, GPU_NODE = Node(4, 0), Node(32, 4)


def queue(nodes, count=200, node_types=(), **run):
    trials = [Trial(str(index), "halrp", "A", index, (0.25, 1.0)[index % 2]) for index in range(count)]
    return Queue(SimpleNamespace(work=lambda trial: trial.fraction), map(Job, trials), Run(**run), nodes, node_types)


def take_all(waiting):
    taken = []
    while item := waiting.take(f"t{len(waiting.live)}"):
        taken.append(item)
    return taken


def test_long_trials_start_first_and_new_nodes_get_more():
    waiting = queue([HEAD])
    assert [(job.trial.fraction, request) for job, request in take_all(waiting)] == [(1.0, Request(1, 0, 1))] * 5
    waiting.nodes = [HEAD, Node(4, 0)]
    assert len(take_all(waiting)) == 5


@pytest.mark.parametrize("node", [Node(8, 1), GPU_NODE])
def test_an_autoscaler_is_asked_for_all_its_gpu_nodes_at_once_and_no_trial_starts_on_a_cpu(node):
    requests = [request for _, request in take_all(queue([HEAD], node_types=[HEAD, node]))]
    assert {request.gpus for request in requests} == {1} and len(requests) >= 8 * node.gpus


def test_max_concurrent_is_a_hard_limit():
    assert len(take_all(queue([Node(64, 0)], max_concurrent=3))) == 3


@pytest.mark.parametrize("node", [GPU_NODE, Node(1, 4), Node(2, 3)])
def test_every_gpu_of_the_other_nodes_gets_a_trial(node):
    waiting = queue([HEAD, node, node])
    assert waiting.slots(waiting.request(waiting.waiting[0])) == 2 * node.gpus


@pytest.mark.parametrize(
    ("peak", "count", "run", "share"),
    [
        (1 * GB, 200, {}, 1 / 8),
        (10 * GB, 200, {}, 1 / 4),
        (50 * GB, 200, {}, 1),
        (1 * GB, 16, {}, 1 / 2),  # spread over all 8
        (1 * GB, 200, {"cpus_per_trial": 4}, 1 / 2),  # 8 trials on a node, so 2 on each GPU
        (1 * GB, 200, {"gpus_per_trial": 1}, 1),  # clean timings
    ],
)
def test_trials_share_a_gpu_by_their_measured_memory(peak, count, run, share):
    waiting = queue([HEAD, GPU_NODE, GPU_NODE], count, **run)
    assert waiting.take("first")[1].gpus == 1
    waiting.progressed("first", 2, peak, 80 * GB)
    assert waiting.take("second")[1].gpus == share


def test_running_out_of_memory_doubles_the_share_until_there_is_no_more():
    waiting, requests = queue([HEAD], count=1), []
    while item := waiting.take("t"):
        requests.append(item[1])
        waiting.retry("t", "memory")
    assert requests == [Request(cpus, 0, threads=1) for cpus in (1, 2, 4)]


@pytest.mark.parametrize(("fault", "tries"), [("bug", 1), ("disk", 1), ("crash", 4), ("outage", 4)])
def test_a_bug_is_not_retried_and_crashes_are_not_retried_for_ever(fault, tries):
    waiting, count = queue([HEAD], count=1), 0
    while waiting.take("t"):
        count += 1
        waiting.retry("t", fault)
    assert count == tries


def test_candidates_are_a_whole_grid_or_repeatable_draws_within_bounds():
    assert candidates(["a=[1, 2]", "b=[x]"], None) == [{"a": 1, "b": "x"}, {"a": 2, "b": "x"}]
    drawn = candidates(["lr=log(1e-4, 1e-2)", "rank=int(1, 2)"], 20)
    assert drawn == candidates(["lr=log(1e-4, 1e-2)", "rank=int(1, 2)"], 20) and len(drawn) == 20
    assert all(1e-4 <= each["lr"] <= 1e-2 for each in drawn) and {each["rank"] for each in drawn} == {1, 2}


def test_budgets_triple_up_to_all_orders_and_seeds():
    assert budgets(27, 6, 10) == [3, 6, 20, 60] and budgets(2, 6, 10) == [60]
