"""Finds the tools that a lesson's text names."""

import re

_ARGUMENTS = re.compile(r"\([^()]*\)")
# get_refund_status, or any name that is written as a call. A name before "=" is a parameter.
_TOOL_NAME = re.compile(r"\b(?:[a-z][a-z\d]*(?:_[a-z\d]+)+\b(?! ?=)|[a-z]+[A-Z]\w+(?=\(\)))", re.A)


def named_in(tool: str | None, *texts: str | None) -> list[str]:
    text = _ARGUMENTS.sub("()", " ".join(filter(None, texts)))
    return list(dict.fromkeys(filter(None, [tool, *_TOOL_NAME.findall(text)])))
