"""Runs the programs in examples/ as a user would, and reads what they print."""

import os
import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pika
import pytest
from workers import PATIENCE_S

EXAMPLES = Path(__file__).parents[3] / "examples"

# As a shell's background job, this ignores Ctrl-C, and the programs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Program:
    def __init__(self, command, folder, environment):
        self.process = subprocess.Popen(
            [sys.executable, "-u", "-m", *command],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(EXAMPLES)} | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.name, self.lines = command[0], queue.SimpleQueue()
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self):
        for line in self.process.stdout:
            print(f"{self.name}: {line}", end="")
            self.lines.put(line.rstrip("\n"))
        self.lines.put(None)

    def line(self):
        """None once the program has ended."""
        return self.lines.get(timeout=PATIENCE_S)

    def read(self, count):
        return [self.line() for _ in range(count)]

    def until(self, start):
        """Skips to the next line that starts so."""
        assert any(line.startswith(start) for line in iter(self.line, None)), f"{self.name} ended"
        return self

    def ready(self):
        return self.until("waiting for messages")

    def type(self, text):
        self.process.stdin.write(text)
        self.process.stdin.flush()

    def finish(self):
        """Its exit status, and the lines that have not been read."""
        self.process.stdin.close()
        return self.process.wait(PATIENCE_S), list(iter(self.line, None))

    def interrupt(self):
        """After Ctrl-C it must end cleanly, with nothing more to say."""
        self.process.send_signal(signal.SIGINT)
        assert self.finish() == (0, [])

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def start(tmp_path):
    """`start("logs.watch error", NAME="value")` starts a program, and kills it after the test."""
    programs = []

    def started(command, **environment):
        programs.append(Program(command.split(), tmp_path, environment))
        return programs[-1]

    yield started
    for program in programs:
        program.kill()


@pytest.fixture
def run(start):
    return lambda command: start(command).finish()


class Queues:
    """A new connection for each question, so that it outlasts the broker."""

    def connect(self):
        return pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"]))

    def ready(self, name):
        with self.connect() as connection:
            return connection.channel().queue_declare(name, passive=True).method.message_count

    def put(self, name, body):
        with self.connect() as connection:
            connection.channel().basic_publish("", name, body)

    def take(self, name):
        with self.connect() as connection:
            channel = connection.channel()
            method, _, body = next(channel.consume(name, inactivity_timeout=PATIENCE_S))
            channel.basic_ack(method.delivery_tag)
            return body


@pytest.fixture
def queues():
    return Queues()
