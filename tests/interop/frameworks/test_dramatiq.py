"""Dramatiq with real workers."""

import time
from contextlib import closing

import dramatiq
import pytest
from dramatiq_app import broker, echo, fail, increment, square, stamp
from workers import PATIENCE_S, until, worker

PATIENCE_MS = PATIENCE_S * 1000


@pytest.fixture(scope="module", autouse=True)
def workers():
    with worker("dramatiq dramatiq_app --queues default --processes 2 --threads 2"):
        yield


def reports(count):
    values = []
    with closing(broker.consume("reports", timeout=PATIENCE_MS)) as consumer:
        for _ in range(count):
            message = next(consumer)
            assert message, f"only these were reported: {values}"
            values += message.args
            consumer.ack(message)
        # Acks are sent from the connection's loop.
        consumer.connection.process_data_events()
    return values


def test_every_message_is_processed_once():
    for number in range(100):
        square.send(number)
    assert sorted(reports(100)) == [number**2 for number in range(100)]


def test_a_pipeline_passes_each_result_on():
    dramatiq.pipeline([increment.message(1), increment.message(), square.message()]).run()
    assert reports(1) == [9]


def test_a_delay_holds_a_message_back():
    sent_ms = int(time.time() * 1000)
    stamp.send_with_options(delay=1000)
    [ran] = reports(1)
    assert ran * 1000 >= sent_ms + 1000


def test_a_failure_is_retried_until_it_succeeds():
    fail.send(2)
    assert reports(3) == [0, 1, 2]
    broker.join("default", timeout=PATIENCE_MS)
    assert broker.get_queue_message_counts("default") == (0, 0, 0)


def test_a_message_that_runs_out_of_retries_becomes_a_dead_letter():
    sent = fail.send(99)
    assert reports(3) == [0, 1, 2]
    until(lambda: broker.get_queue_message_counts("default") == (0, 0, 1))
    _, properties, body = broker.channel.basic_get("default.XQ", auto_ack=True)
    assert dramatiq.Message.decode(body).message_id == sent.message_id
    [death] = properties.headers["x-death"]
    assert (death["queue"], death["reason"], death["count"]) == ("default", "rejected", 1)


def test_join_waits_for_a_backlog_which_is_served_by_priority():
    priorities = [3, 0, 9, 5, 1, 7]
    for priority in priorities:
        echo.send_with_options(args=(priority,), broker_priority=priority)
    with pytest.raises(dramatiq.QueueJoinTimeout):
        broker.join("backlog", timeout=300)
    with worker(
        "dramatiq dramatiq_app --queues backlog --processes 1 --threads 1",
        dramatiq_queue_prefetch="1",
    ):
        broker.join("backlog", timeout=PATIENCE_MS)
        assert reports(len(priorities)) == sorted(priorities, reverse=True)
