"""Queues jobs, which wait on disk until a worker has done them."""

import argparse

from common import PERSISTENT_JSON, connect, declare_durable
from work_queue.jobs import QUEUE, Job

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="+")
parser.add_argument("--seconds", type=float, default=1, help="how long each takes")
options = parser.parse_args()

with connect() as channel:
    declare_durable(channel, QUEUE)
    for name in options.names:
        job = Job(name=name, seconds=options.seconds)
        # The exchange "" routes to the queue that the key names. If that queue has gone,
        # `mandatory` makes it an error.
        channel.basic_publish("", QUEUE, job.model_dump_json(), PERSISTENT_JSON, mandatory=True)
        print(f"queued {name}")
