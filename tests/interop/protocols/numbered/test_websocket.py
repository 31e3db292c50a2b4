"""MQTT within WebSocket frames."""

import packets
import websocket
from broker import HOST, PATIENCE_S, port, unique
from ids import covers
from packets import Kind
from websocket import ABNF
from wire import Client


class Framed(Client):
    def open(self):
        url, offered = f"ws://{HOST}:{port('mqtt-ws')}/ws", ["unheard-of", "mqtt"]
        return websocket.create_connection(url, PATIENCE_S, subprotocols=offered)

    def send(self, *encoded):
        self.socket.send_binary(b"".join(encoded))

    def read(self):
        try:
            opcode, data = self.socket.recv_data()
        except websocket.WebSocketConnectionClosedException:
            return b""
        assert opcode in (ABNF.OPCODE_BINARY, ABNF.OPCODE_CLOSE)
        return data if opcode == ABNF.OPCODE_BINARY else b""


@covers("6.0.0-2 6.0.0-4", "6.0.0-2 6.0.0-4")
def test_packets_need_not_line_up_with_frames(v):
    topic = unique()
    client = Framed(v).subscribe(topic)
    assert client.socket.getsubprotocol() == "mqtt"
    sent = [b"%d" % n * 50 for n in range(4)]
    stream = b"".join(packets.publish(v, topic, payload) for payload in sent)
    for size in (1, 7, 100, len(stream)):
        for at in range(0, len(stream), size):
            client.send(stream[at : at + size])
        assert [client.message().payload for _ in sent] == sent

    client.socket.send_frame(ABNF.create_frame(stream[:9], ABNF.OPCODE_BINARY, fin=0))
    client.socket.ping("between the fragments")
    client.socket.send_frame(ABNF.create_frame(stream[9:], ABNF.OPCODE_CONT))
    assert [client.message().payload for _ in sent] == sent


@covers("6.0.0-1", "6.0.0-1")
def test_a_text_frame_ends_the_connection(v):
    client = Framed(v)
    # This packet is also valid UTF-8.
    client.socket.send(packets.publish(v, unique(), qos=1).decode())
    assert all(got.kind == Kind.DISCONNECT for got in client.rest())
