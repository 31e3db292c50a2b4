"""Compares outcomes, and prints them."""

from collections.abc import Iterator
from typing import Any

from codec import Data

ABSENT = "(absent)"


def differences(expected: Any, actual: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    if expected == actual:
        return
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected | actual:
            yield from differences(
                expected.get(key, ABSENT), actual.get(key, ABSENT), f"{path}/{key}"
            )
    elif is_nested(expected) and is_nested(actual) and len(expected) == len(actual):
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            yield from differences(*pair, f"{path}/{index}")
    else:
        yield path, expected, actual


def is_nested(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict | list) for item in value)


def with_sorted_keys(value: Any) -> Any:
    """The order of a death's routing keys is a listed difference."""
    if isinstance(value, list):
        return [with_sorted_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: [item[0], sorted(item[1])] if key == "routing-keys" else with_sorted_keys(item)
        for key, item in value.items()
    }


def unlisted(expected: Data, actual: Data) -> Iterator[tuple[str, Any, Any]]:
    for path, theirs, ours in differences(with_sorted_keys(expected), with_sorted_keys(actual)):
        # RabbitMQ leaves out a dead-letter routing key that the message once had as a BCC.
        if not (path.endswith("/routing-keys/1") and theirs == [] and len(ours) == 1):
            yield path, theirs, ours


def agree(expected: Data, actual: Data) -> bool:
    return expected == actual or not any(unlisted(expected, actual))


def show(value: Any) -> str:
    if isinstance(value, dict):
        fields = [
            item if key == "method" else key if item is True else f"{key}={show(item)}"
            for key, item in value.items()
            if item != {} or key == "headers"
        ]
        return f"{{{' '.join(fields)}}}"
    if isinstance(value, list):
        if len(value) == 2 and isinstance(value[0], str):
            return f"{value[0]}:{show(value[1])}"
        return f"[{' '.join(map(show, value))}]"
    if isinstance(value, str) and value.endswith(".."):
        return f"{value.rstrip('.')}({len(value)})"
    return "''" if value == "" else str(value)


def report(seed: int, transcript: list[list[Data]], index: int, actual: Data) -> str:
    """The steps up to the first that differs, with both of its outcomes."""
    lines = [f"seed {seed} differs at step {index}"]
    for number, (step, _) in enumerate(transcript[: index + 1]):
        lines.append(f"  {number:2} on {step['on']:2}: {' '.join(map(show, step['do']))}")
    expected = transcript[index][1]
    lines += [f"  RabbitMQ: {show(expected)}", f"  shardmq:  {show(actual)}"]
    for path, theirs, ours in unlisted(expected, actual):
        lines.append(f"  at {path}: {show(theirs)} against {show(ours)}")
    return "\n".join(lines)
