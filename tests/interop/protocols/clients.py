"""paho-mqtt, stomp.py and pika, each made to wait for the broker's answer."""

from contextlib import suppress
from queue import Queue

import pika
import stomp
from broker import HOST, PATIENCE_S, VHOST, amqp, authority, mqtt_user, port, tls, unique
from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from stomp.adapter.ws import WSStompConnection

MQTT = {"3.1": paho.MQTTv31, "3.1.1": paho.MQTTv311, "5": paho.MQTTv5}
STOMP = {"1.0": stomp.Connection10, "1.1": stomp.Connection11, "1.2": stomp.Connection12}


class Inbox(Queue):
    def next(self):
        return self.get(timeout=PATIENCE_S)


def properties(packet, **values):
    made = Properties(packet)
    for name, value in values.items():
        setattr(made, name, value)
    return made


class Mqtt:
    """`listener` is mqtt, mqtts, mqtt-ws or mqtt-wss."""

    def __init__(self, version, listener="mqtt", session=None, will=None, password="guest"):
        self.v5, where = version == "5", port(listener)
        self.messages, self.connacks, self.subacks = Inbox(), Inbox(), Inbox()
        self.client = client = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            session or unique(),
            clean_session=None if self.v5 else not session,
            protocol=MQTT[version],
            transport="websockets" if "-ws" in listener else "tcp",
        )
        client.on_connect = lambda _c, _u, flags, code, _p: self.connacks.put((code, flags))
        client.on_subscribe = lambda _c, _u, _id, codes, _p: self.subacks.put(codes)
        client.on_message = lambda _c, _u, message: self.messages.put(message)
        client.username_pw_set(mqtt_user(), password)
        client.ws_set_options("/ws")
        client.reconnect_delay_set(0.1, 0.1)
        if listener in ("mqtts", "mqtt-wss"):
            client.tls_set_context(tls())
        if will:
            client.will_set(*will)
        options = {}
        if self.v5 and session:
            lasting = properties(PacketTypes.CONNECT, SessionExpiryInterval=600)
            options = {"clean_start": False, "properties": lasting}
        client.connect(HOST, where, **options)
        client.loop_start()
        self.code, flags = self.connacks.next()
        self.present = flags.session_present

    def subscribe(self, text, qos=1):
        self.client.subscribe(text, qos)
        assert self.subacks.next() == [qos]
        return self

    def publish(self, topic, body, qos=1, retain=False, **values):
        given = properties(PacketTypes.PUBLISH, **values) if self.v5 else None
        sent = self.client.publish(topic, body, qos, retain, given)
        sent.wait_for_publish(PATIENCE_S)
        assert sent.is_published()

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


class Stomp(stomp.ConnectionListener):
    """`listener` is stomp, stomps, stomp-ws or stomp-wss. stomp.py's WebSocket speaks only 1.2."""

    def __init__(self, version="1.2", listener="stomp", password="guest", headers=None, **options):
        self.version, where = version, [(HOST, port(listener))]
        self.messages, self.answers, self.beats, self.ends = Inbox(), Inbox(), Inbox(), Inbox()
        self.on_message = self.messages.put
        self.on_connected = self.on_receipt = self.on_error = self.answers.put
        if version != "1.0":
            options["vhost"] = VHOST
        if "-ws" in listener:
            options |= {"ws_path": "/ws", "binary_mode": True}
        kind = WSStompConnection if "-ws" in listener else STOMP[version]
        self.client = kind(where, auto_decode=False, **options)
        if listener in ("stomps", "stomp-wss"):
            self.client.set_ssl(where, ca_certs=authority())
        self.client.set_listener("test", self)
        self.client.connect("guest", password, headers={"host": VHOST} | (headers or {}))
        self.greeting = self.answers.next()

    def on_heartbeat(self):
        self.beats.put(None)

    def on_disconnected(self):
        self.ends.put(None)

    def ask(self, command, *arguments, **options):
        """Calls that method of stomp.py, and returns the RECEIPT or the ERROR."""
        receipt = unique()
        getattr(self.client, command)(*arguments, receipt=receipt, **options)
        answer = self.answers.next()
        assert answer.cmd == "ERROR" or answer.headers["receipt-id"] == receipt
        return answer

    def do(self, command, *arguments, **options):
        answer = self.ask(command, *arguments, **options)
        assert answer.cmd == "RECEIPT", answer
        return self

    def subscribe(self, destination, id="only", **options):
        return self.do("subscribe", destination, id=id, **options)

    def send(self, destination, body, **options):
        return self.do("send", destination, body, **options)

    def settle(self, command, message, **options):
        names = {"1.0": ["message-id"], "1.1": ["message-id", "subscription"], "1.2": ["ack"]}
        return self.do(command, *(message.headers[name] for name in names[self.version]), **options)

    def bodies(self, count):
        return [self.messages.next().body for _ in range(count)]

    def close(self):
        if self.client.is_connected():
            with suppress(OSError, stomp.exception.NotConnectedException):
                self.client.disconnect()
            self.ends.next()


class Amqp:
    def __init__(self):
        self.channel = amqp()

    def consume(self, queue):
        self.deliveries = self.channel.consume(queue, True, inactivity_timeout=PATIENCE_S)
        return self

    def subscribe(self, key, exchange="amq.topic"):
        self.queue = self.channel.queue_declare("", exclusive=True).method.queue
        self.channel.queue_bind(self.queue, exchange, key)
        return self.consume(self.queue)

    def publish(self, key, body, exchange="amq.topic", **values):
        self.channel.basic_publish(exchange, key, body, pika.BasicProperties(**values))

    def next(self):
        """The routing key, the properties that are set, and the body."""
        method, given, body = next(self.deliveries)
        assert method, "no message came"
        return method.routing_key, {k: v for k, v in vars(given).items() if v is not None}, body

    def close(self):
        self.channel.connection.close()
