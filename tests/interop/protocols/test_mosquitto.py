"""mosquitto_pub, mosquitto_sub and mosquitto_rr."""

import json
import subprocess

import pytest
from broker import HOST, LARGE, PATIENCE_S, authority, mqtt_user, port, unique
from clients import Mqtt

versions = pytest.mark.parametrize("version", ["31", "311", "5"])
listeners = pytest.mark.parametrize("listener", ["mqtt", "mqtts"])


def command(tool, words, version="5", listener="mqtt", password="guest"):
    where = f"-h {HOST} -p {port(listener)} -V {version} -u {mqtt_user()} -P {password} --nodelay"
    secure = ["--cafile", authority()] if listener == "mqtts" else []
    return [f"mosquitto_{tool}", *where.split(), *secure, *words.split()]


def run(*arguments, stdin=b"", **options):
    called = command(*arguments, **options)
    return subprocess.check_output(called, input=stdin, timeout=PATIENCE_S)


@pytest.mark.parametrize("qos", [1, 2], ids="QoS {}".format)
@listeners
@versions
def test_lines_wait_in_a_session(version, listener, qos):
    own, lines = unique(), b"".join(b"%d\n" % n for n in range(50))
    subscriber = f"-c -i {own} -q {qos} -t {own}/#"
    run("sub", f"{subscriber} -E", version, listener)
    run("pub", f"-q {qos} -t {own}/a -l", version, listener, stdin=lines)
    assert run("sub", f"{subscriber} -C 50", version, listener) == lines


@listeners
def test_a_large_file_is_retained(listener):
    topic = unique()
    run("pub", f"-q 1 -r -t {topic} -s", listener=listener, stdin=LARGE)
    assert run("sub", f"-t {topic} -C 1 -N", listener=listener) == LARGE
    run("pub", f"-q 1 -r -t {topic} -n", listener=listener)


def test_a_wildcard_lists_retained_messages_with_their_properties():
    own = unique()
    for room in ("hall", "loft"):
        run("pub", f"-q 1 -r -t {own}/{room} -m 20 -D publish user-property room {room}")
    listed = map(json.loads, run("sub", f"-t {own}/+ -C 2 -F %j").splitlines())
    assert {got["topic"]: (got["retain"], got["properties"]) for got in listed} == {
        f"{own}/{room}": (1, {"user-properties": {"room": room}}) for room in ("hall", "loft")
    }


def test_a_request_gets_its_response(start):
    own = unique()
    server = start(Mqtt, "5").subscribe(own)
    server.client.on_message = lambda client, _, got: client.publish(
        got.properties.ResponseTopic, got.payload.upper()
    )
    assert run("rr", f"-t {own} -e {own}/reply -m hello") == b"HELLO\n"


@pytest.mark.timer
@versions
def test_a_wrong_password_is_reported(version):
    called = command("pub", "-t a -n", version, password="wrong")
    ended = subprocess.run(called, capture_output=True, check=False, timeout=PATIENCE_S)
    assert ended.returncode != 0 and b"bad user name or password" in ended.stderr.lower()
