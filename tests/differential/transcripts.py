"""Records what RabbitMQ does with a seed, keeps that on disk, and replays it on another broker."""

import gzip
import json
from functools import partial
from pathlib import Path

from codec import Data
from comparison import agree, report
from driver import Session
from generator import Sequence
from listed import as_documented

# Each step with its outcome.
Transcript = list[list[Data]]


async def record(seed: int, url: str, log_fence: str) -> Transcript:
    sequence, transcript = Sequence(seed), []
    async with Session(url, log_fence) as session:
        for step in sequence:
            try:
                outcome = await session.perform(step)
            except TimeoutError as error:
                transcript.append([step, session.outcome()])
                error.add_note(report(seed, transcript, len(transcript) - 1, {}))
                raise
            transcript.append([step, outcome])
            if not sequence.accepts(step, outcome):
                break
    return transcript


def comparable(seed: int, recording: Transcript) -> Transcript | None:
    """The recording without a final race, or None if the generator no longer makes its steps."""
    sequence, transcript = Sequence(seed), []
    for index, step in enumerate(sequence):
        if index == len(recording) or step != recording[index][0]:
            return None
        if not sequence.accepts(*recording[index]):
            break
        transcript.append([step, as_documented(sequence.model, *recording[index])])
    return transcript


async def replay(transcript: Transcript, url: str) -> tuple[int, Data] | None:
    """The index of the first step that comes out differently, and its outcome."""
    index = 0
    try:
        async with Session(url) as session:
            for index, (step, expected) in enumerate(transcript):
                outcome = await session.perform(step, partial(agree, expected))
                if not agree(expected, outcome):
                    return index, outcome
    except TimeoutError:
        return index, {"failure": "a reply or confirm never came"}
    return None


class Cache:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder

    def load(self, seed: int) -> Transcript | None:
        path = self.folder / f"{seed}.json.gz"
        if not path.exists():
            return None
        return comparable(seed, json.loads(gzip.decompress(path.read_bytes())))

    def store(self, seed: int, recording: Transcript) -> None:
        draft = self.folder / f"{seed}.draft"
        draft.write_bytes(gzip.compress(json.dumps(recording).encode(), 3))
        draft.replace(self.folder / f"{seed}.json.gz")
