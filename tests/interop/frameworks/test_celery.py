"""Celery with real workers and `rpc://` results, on classic queues and on quorum queues."""

import time
from contextlib import contextmanager

import celery_app
import pytest
from celery import chain
from celery.exceptions import TaskRevokedError
from workers import PATIENCE_S, until, worker


def node(app, name="tasks"):
    return f"{name}@{app.main}"


def inspect(app, name="tasks"):
    return app.control.inspect([node(app, name)], timeout=PATIENCE_S)


@contextmanager
def serving(app, name):
    """A worker for one queue. It has one child, so it runs tasks in the order of their delivery."""
    with worker(
        f"celery --app celery_app:{app.main} worker --hostname {node(app, name)} --concurrency 1"
        f" --queues {app.main}.{name} --task-events"
    ):
        until(lambda: app.control.ping([node(app, name)], timeout=0.5))
        yield


@pytest.fixture(scope="module", params=["classic", "quorum"])
def app(request):
    with getattr(celery_app, request.param) as app, serving(app, "tasks"):
        app.set_current()
        yield app


def send(app, task, *arguments, **options):
    return app.tasks[task].apply_async(arguments, **options)


def also_consume(app, queue):
    assert app.control.add_consumer(queue, destination=[node(app)], reply=True, timeout=PATIENCE_S)


def test_each_task_returns_its_own_result(app):
    results = [send(app, "add", number, number) for number in range(100)]
    assert [result.get(PATIENCE_S) for result in results] == list(range(0, 200, 2))


def test_arguments_and_results_may_span_many_frames(app):
    left, right = "é" * 200_000, "z" * 300_000
    assert send(app, "add", left, right).get(PATIENCE_S) == left + right


def test_an_exception_reaches_the_caller(app):
    with pytest.raises(TypeError, match="unsupported operand"):
        send(app, "add", 1, "one").get(PATIENCE_S)


def test_a_chain_passes_each_result_on(app):
    add = app.tasks["add"]
    assert chain(add.s(1, 2), add.s(10), add.s(100))().get(PATIENCE_S) == 113


def test_a_countdown_holds_a_task_back(app):
    sent = time.time()
    stamp = send(app, "stamp", countdown=3).get(PATIENCE_S)
    assert stamp["time"] >= sent + 3
    # With quorum queues it waits in the broker: 2 s in one queue, then 1 s in the next.
    waits = ["celery_delayed_0", "celery_delayed_1"] if app.main == "quorum" else []
    deaths = [(death["queue"], death["reason"], death["count"]) for death in stamp["deaths"]]
    assert deaths == [(queue, "expired", 1) for queue in waits]


def test_a_task_is_retried_after_a_countdown(app):
    assert send(app, "succeed_at_third_try").get(PATIENCE_S) == 2


def test_urgent_tasks_overtake_those_that_wait(app):
    queue = f"{app.main}.ranked"
    priorities = [1] * 6 + [8] * 2
    results = [send(app, "stamp", queue=queue, priority=priority) for priority in priorities]
    until(lambda: depth(app, queue) == len(results))
    also_consume(app, queue)
    times = [result.get(PATIENCE_S)["time"] for result in results]
    assert sorted(range(8), key=times.__getitem__) == [6, 7, 0, 1, 2, 3, 4, 5]


def depth(app, queue):
    with app.connection_for_read() as connection:
        return connection.default_channel.queue_declare(queue, passive=True).message_count


def test_the_broker_drops_a_task_that_expires_while_it_waits(app):
    queue = f"{app.main}.unserved"
    send(app, "add", 1, 1, queue=queue, expires=0.5)
    kept = send(app, "add", 2, 2, queue=queue)
    time.sleep(0.5)
    until(lambda: depth(app, queue) == 1)
    also_consume(app, queue)
    assert kept.get(PATIENCE_S) == 4


def test_a_killed_workers_task_passes_to_another(app):
    queue = f"{app.main}.fragile"
    with serving(app, "fragile"):
        result = send(app, "hang_unless_redelivered", queue=queue)
        until(lambda: inspect(app, "fragile").active()[node(app, "fragile")])
    also_consume(app, queue)
    assert result.get(PATIENCE_S) == node(app)


def test_inspect_describes_the_worker(app):
    asking = inspect(app)
    assert asking.ping() == {node(app): {"ok": "pong"}}
    assert "add" in asking.registered()[node(app)]
    assert f"{app.main}.tasks" in [queue["name"] for queue in asking.active_queues()[node(app)]]
    assert asking.stats()[node(app)]["pool"]["max-concurrency"] == 1


def test_a_revoked_task_is_not_run(app):
    task_id = f"revoked-{app.main}"
    assert app.control.revoke(task_id, destination=[node(app)], reply=True, timeout=PATIENCE_S)
    with pytest.raises(TaskRevokedError):
        send(app, "add", 1, 1, task_id=task_id).get(PATIENCE_S)


def test_events_tell_a_tasks_story(app):
    task_id = f"watched-{app.main}"
    story = {}

    def note(event):
        if event.get("uuid") == task_id:
            story[event["type"]] = event
            receiver.should_stop = len(story) == 4

    with app.connection_for_read() as connection:
        receiver = app.events.Receiver(connection, handlers={"*": note})
        receiver.on_consume_ready = lambda *_, **__: send(app, "add", 20, 22, task_id=task_id)
        receiver.capture(timeout=PATIENCE_S)
    assert set(story) == {"task-sent", "task-received", "task-started", "task-succeeded"}
    assert story["task-succeeded"]["result"] == "42"
