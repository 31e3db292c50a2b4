"""The five classic messaging patterns through pika, against the broker at AMQP_URL."""

import itertools
import os
import threading
import unittest

import pika


def take(channel, queue, count):
    """Consumes this many, as (method, properties, body), and acknowledges none."""
    return list(itertools.islice(channel.consume(queue), count))


def bodies(deliveries):
    return [body.decode() for _, _, body in deliveries]


class Patterns(unittest.TestCase):
    def channel(self):
        """A channel on a connection of its own, so that a test spans shards."""
        connection = pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"]))
        self.addCleanup(lambda: connection.is_open and connection.close())
        return connection.channel()

    def check_routes(self, kind, keys, subscribers):
        """Publishes each key as its own body. A subscriber is its bindings and what it must get."""
        exchange = f"pika.{kind}"
        publisher = self.channel()
        publisher.exchange_declare(exchange, kind, auto_delete=True)
        publisher.confirm_delivery()
        inboxes = []
        for bindings, expected in subscribers:
            channel = self.channel()
            queue = channel.queue_declare("", exclusive=True).method.queue
            for binding in bindings:
                channel.queue_bind(queue, exchange, binding)
            inboxes.append((channel, queue, expected))
        for key in keys:
            publisher.basic_publish(exchange, key, key)
        for channel, queue, expected in inboxes:
            declared = channel.queue_declare(queue, passive=True).method
            self.assertEqual(declared.message_count, len(expected))
            self.assertEqual(bodies(take(channel, queue, len(expected))), expected)

    def test_a_work_queue_passes_a_lost_workers_task_to_another(self):
        queue = "pika.tasks"
        boss, quitter, worker = self.channel(), self.channel(), self.channel()
        boss.queue_declare(queue, durable=True)
        boss.confirm_delivery()
        persistent = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)
        for task in range(10):
            boss.basic_publish("", queue, str(task), persistent)
        quitter.basic_qos(prefetch_count=1)
        worker.basic_qos(prefetch_count=1)
        self.assertEqual(bodies(take(quitter, queue, 1)), ["0"])

        done = []
        for method, _, body in itertools.islice(worker.consume(queue), 10):
            done.append((int(body), method.redelivered))
            if len(done) == 9:
                quitter.connection.close()
            worker.basic_ack(method.delivery_tag)
        self.assertEqual(done, [(task, False) for task in range(1, 10)] + [(0, True)])
        worker.close()
        self.assertEqual(boss.queue_delete(queue).method.message_count, 0)

    def test_every_subscriber_gets_every_message(self):
        keys = ["one", "two", "three"]
        self.check_routes("fanout", keys, [([""], keys)] * 4)

    def test_routing_follows_the_key(self):
        subscribers = [(["error"], ["error"]), (["error", "info"], ["info", "error"])]
        self.check_routes("direct", ["info", "debug", "error"], subscribers)

    def test_topics_follow_the_pattern(self):
        keys = ["eu.paid", "us.paid", "eu.card.failed", "paid"]
        subscribers = [
            (["*.paid"], keys[:2]),
            (["eu.#", "#.failed"], ["eu.paid", "eu.card.failed"]),
            (["#"], keys),
        ]
        self.check_routes("topic", keys, subscribers)

    def test_each_call_gets_its_own_reply(self):
        server, client = self.channel(), self.channel()
        server.queue_declare("pika.square", auto_delete=True)

        def serve():
            for method, request, body in itertools.islice(server.consume("pika.square"), 20):
                reply = pika.BasicProperties(correlation_id=request.correlation_id)
                server.basic_publish("", request.reply_to, str(int(body) ** 2), reply)
                server.basic_ack(method.delivery_tag)

        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        replies = client.queue_declare("", exclusive=True).method.queue
        for number in range(20):
            request = pika.BasicProperties(reply_to=replies, correlation_id=f"call {number}")
            client.basic_publish("", "pika.square", str(number), request)
            [(_, reply, body)] = take(client, replies, 1)
            self.assertEqual((reply.correlation_id, int(body)), (f"call {number}", number**2))
        thread.join()


if __name__ == "__main__":
    unittest.main(verbosity=2, warnings="ignore")
