"""Decodes the API server's answers, whatever a user has put into an object."""

import re
from typing import Any

import orjson

# The server allows 10,000 levels in a field with no schema, and orjson 1,024.
DEEPEST = 200
_TOKEN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|([\[{])|([\]}])')


def loads(text: bytes) -> Any:
    """What is nested too deeply becomes null, or one object would break its whole list or watch."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return orjson.loads(_pruned(text))


def _pruned(text: bytes) -> bytes:
    parts, depth, start = [], 0, 0
    for token in _TOKEN.finditer(text):
        if token[1] and (depth := depth + 1) == DEEPEST + 1:
            parts += [text[start : token.start()], b"null"]
        elif token[2] and (depth := depth - 1) == DEEPEST:
            start = token.end()
    return b"".join([*parts, text[start:]])
