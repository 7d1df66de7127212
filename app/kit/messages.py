"""Messages that can be worded again in another language.

`say("It is over {limit} MB.", limit=16)` is that English text, and remembers its code, which is
the template, and its parameters. The console looks the code up in its catalogue.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

from pydantic import WrapValidator

# The code of a message that only sets others in a row.
SEQUENCE = ""


class Message(str):
    code: str
    parameters: Mapping[str, Any]

    def __str__(self) -> str:
        # So that it outlasts str(error).
        return self


def worded(text: str, code: str, parameters: Mapping[str, Any]) -> Message:
    """A message whose English, for programs, differs from the code's."""
    message = Message(text)
    message.code, message.parameters = code, parameters
    return message


def _english(code: str, parameters: Mapping[str, Any]) -> str:
    if code == SEQUENCE:
        return " ".join(parameters["parts"])
    return code.format(**parameters) if parameters else code


def say(code: str, /, **parameters: Any) -> Message:
    return worded(_english(code, parameters), code, parameters)


def sentences(*parts: str | None) -> Message:
    """The parts that are not empty, one after another."""
    return say(SEQUENCE, parts=[part for part in parts if part])


def render(text: str, look_up: Callable[[str], str], space: str = " ") -> str:
    """Plain text is its own code. As a parameter it is somebody's words, and stays as it is."""
    if not isinstance(text, Message):
        return look_up(text) if text else ""
    if text.code == SEQUENCE:
        parts: Iterable[str] = text.parameters["parts"]
        return space.join(render(part, look_up, space) for part in parts)
    values = {
        name: render(value, look_up, space) if isinstance(value, Message) else value
        for name, value in text.parameters.items()
    }
    return look_up(text.code).format(**values) if values else look_up(text.code)


def to_data(value: Any) -> Any:
    if isinstance(value, Message):
        parameters = {name: to_data(item) for name, item in value.parameters.items()}
        # One is stored for each turn, so the text is left out where the rest gives it.
        is_plain = value == _english(value.code, value.parameters)
        text = {} if is_plain else {"text": str.__str__(value)}
        return text | {"code": value.code, "parameters": parameters}
    return list(map(to_data, value)) if isinstance(value, list) else value


def from_data(data: Any) -> Any:
    if isinstance(data, dict):
        parameters = {name: from_data(item) for name, item in data["parameters"].items()}
        return worded(
            data.get("text") or _english(data["code"], parameters), data["code"], parameters
        )
    return list(map(from_data, data)) if isinstance(data, list) else data


# For a model's field: pydantic would make plain text of a message.
Said = Annotated[
    str, WrapValidator(lambda value, check: value if isinstance(value, Message) else check(value))
]
