"""Turns a Python literal, as Dify renders arrays of objects, into JSON.

`ast.literal_eval` would take some hundred times the text's size, and stop every other thread.
"""

import ast
import io
import json
import re
import warnings

from app.kit.priority import yielding

_TOKEN = re.compile(
    r"""(?P<text>[bu]?(?:'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"))"""
    r"|(?P<word>[\w.+-]++)(?P<is_key>(?=\s*+:))?"
    r"""|,(?=\s*+[\])}])|[()]|(?P<unclosed>['"].*)""",
    re.S,
)
_IN_JSON = {"True": "true", "False": "false", "None": "null", "(": "[", ")": "]", ",": ""}


def _converted(token: re.Match[str]) -> str:
    if text := token["text"]:
        is_plain = "\\" not in text and text[0] in "'\""
        return json.dumps(
            text[1:-1] if is_plain else str(ast.literal_eval(text)), ensure_ascii=False
        )
    if token["unclosed"]:
        raise ValueError("a quotation is never closed")
    return f'"{token[0]}"' if token["is_key"] is not None else _IN_JSON.get(token[0], token[0])


def as_json(literal: str) -> str:
    """What is no literal raises ValueError or SyntaxError, or else gives no valid JSON."""
    converted, position = io.StringIO(), 0
    with warnings.catch_warnings(action="ignore"):
        for token in yielding(_TOKEN.finditer(literal)):
            converted.write(literal[position : token.start()] + _converted(token))
            position = token.end()
    return converted.getvalue() + literal[position:]
