"""Runs RabbitMQ's own rabbitmqadmin against shardmq."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from api import Api

# Each command, and what it must print.
COMMANDS = [
    ("declare vhost name=adm", "vhost declared"),
    ("declare user name=adm password=p tags=monitoring,policymaker", "user declared"),
    ("declare permission vhost=adm user=adm configure=.* write=.* read=.*", "permission declared"),
    ("declare exchange name=x type=topic", "exchange declared"),
    ("""declare queue name='a/b c' durable=true arguments='{"x-max-length":9}'""", "declared"),
    ("declare queue name=quorum queue_type=quorum", "queue declared"),
    ("declare binding source=x destination='a/b c' routing_key=k.*", "binding declared"),
    ("""declare policy name=p pattern=^a definition='{"message-ttl":600000}'""", "declared"),
    ("""declare operator_policy name=o pattern=^a definition='{"max-length":5}'""", "declared"),
    ("declare vhost_limit vhost=adm name=max-queues value=9", "declared"),
    (
        """declare parameter component=vhost-limits name=limits value='{"max-queues":8}'""",
        "declared",
    ),
    ("publish exchange=x routing_key=k.1 payload=hello", "Message published"),
    ("publish routing_key=nowhere payload=hello", "NOT routed"),
    ("-f tsv list queues name messages policy", "a/b c\t1\tp"),
    ("-f tsv -S name -R list queues name type", "quorum\tquorum\na/b c\tclassic"),
    ("get queue='a/b c' ackmode=ack_requeue_true", "hello"),
    ("purge queue name='a/b c'", "queue purged"),
    ("get queue='a/b c'", "No items"),
    ("list exchanges", "amq.topic"),
    ("list bindings", "k.*"),
    ("list users", "monitoring"),
    ("list vhosts", "adm"),
    ("list permissions", "adm"),
    ("list policies", "600000"),
    ("list operator_policies", "max-length"),
    ("list parameters", "max-queues"),
    ("list vhost_limits", "max-queues"),
    ("list nodes", "shardmq@"),
    ("list connections", ""),
    ("list channels", ""),
    ("list consumers", ""),
    ("show overview", "shardmq@"),
    ("export file.json", "Exported"),
    (
        "delete binding source=x destination_type=queue destination='a/b c' properties_key=k.%2A",
        "deleted",
    ),
    ("delete queue name='a/b c'", "queue deleted"),
    ("delete exchange name=x", "exchange deleted"),
    ("delete policy name=p", "policy deleted"),
    ("delete operator_policy name=o", "deleted"),
    ("delete vhost_limit vhost=adm name=max-queues", "deleted"),
    ("import file.json", "Uploaded"),
    ("list bindings", "k.*"),
    ("delete permission vhost=adm user=adm", "permission deleted"),
    ("delete user name=adm", "user deleted"),
    ("delete vhost name=adm", "vhost deleted"),
]


def run(rabbitmq: Api, shardmq: Api) -> list[str]:
    status, program = rabbitmq.fetch("GET", "/cli/rabbitmqadmin")
    if status != 200:
        return [f"RabbitMQ answers {status} for its rabbitmqadmin"]
    problems = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rabbitmqadmin").write_bytes(program)
        tool = [sys.executable, "rabbitmqadmin", f"-H{shardmq.host}", f"-P{shardmq.port}", "-Vadm"]
        for command, expected in COMMANDS:
            arguments = tool + shlex.split(command)
            result = subprocess.run(
                arguments, cwd=folder, capture_output=True, text=True, check=False
            )
            if result.returncode or expected not in result.stdout:
                problems.append(f"rabbitmqadmin {command}\n    {result.stdout}{result.stderr}")
    print(f"ran {len(COMMANDS)} commands of rabbitmqadmin")
    return problems
