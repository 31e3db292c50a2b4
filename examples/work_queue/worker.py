"""Does one job at a time. Start several to share the work."""

import time
from concurrent.futures import ThreadPoolExecutor

from pydantic import ValidationError

from common import Channel, declare_durable, deliveries, keep_running
from work_queue.jobs import QUEUE, Job


def perform(job: Job) -> None:
    """Your work goes here. It must be safe to repeat: a crash before the ack brings it back."""
    time.sleep(job.seconds)


def work(channel: Channel) -> None:
    declare_durable(channel, QUEUE)
    # With a prefetch of one, the next job goes to a worker that is free.
    for message in deliveries(channel, QUEUE, prefetch=1):
        try:
            job = Job.model_validate_json(message.body)
        except ValidationError:
            print(f"not a job: {message.body[:80]!r}")
            channel.basic_reject(message.tag, requeue=False)
            continue
        print(f"{'retrying' if message.redelivered else 'starting'} {job.name}")
        # The job gets a thread, so that this one can go on answering the broker's heartbeats.
        with ThreadPoolExecutor() as pool:
            running = pool.submit(perform, job)
            while not running.done():
                channel.connection.sleep(0.05)
        running.result()  # Raises what the job raised, so a failed job is not acknowledged.
        channel.basic_ack(message.tag)
        print(f"finished {job.name}")


keep_running(work)
