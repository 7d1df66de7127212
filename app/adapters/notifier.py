"""Sends a message through Apprise, to the addresses that the operator configured."""

from functools import cached_property
from typing import Any


class Notifier:
    def __init__(self, urls: str) -> None:
        self._urls = urls.split()

    @cached_property
    def _apprise(self) -> Any:
        # It loads over a hundred plugins, which a store that notifies nobody is spared.
        import apprise

        return apprise.Apprise(self._urls)

    @property
    def is_understood(self) -> bool:
        return len(self._apprise) == len(self._urls)

    def send(self, title: str, body: str) -> bool:
        """Whether any address took it. Sending it again would double it for those that did."""
        sent = [
            server.notify(title=title, body=body, body_format="text") for server in self._apprise
        ]
        return any(sent)
