"""Where a model is, apart from how it is spoken to."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from app.adapters.http import split_query
from app.kit.messages import say

MASK = "[SECRET]"
_SECRET_NAME = re.compile("key|token|secret|sig|code|auth|pass", re.I)


@dataclass(frozen=True)
class Provider:
    name: str
    base_url: str
    api_key: str | None = field(default=None, repr=False)
    # Empty for one that takes any.
    models: tuple[str, ...] = ()
    # How the settings begin that it comes from, if it does. It then can't be changed at run time.
    settings_prefix: str | None = None

    @property
    def from_settings(self) -> bool:
        return self.settings_prefix is not None

    def advice(self, *, on_key: bool) -> str:
        if self.settings_prefix:
            setting = f"{self.settings_prefix}_{'API_KEY' if on_key else 'BASE_URL'}"
            return say("Check {setting}.", setting=setting)
        if on_key:
            return say("Check the key of the provider {name}.", name=self.name)
        return say("Check the address of the provider {name}.", name=self.name)

    def takes(self, model: object) -> bool:
        return not self.models or model in self.models

    def address(self, path: str = "", *, is_anthropic: bool = False) -> tuple[str, dict[str, str]]:
        """A route's address, and the query that must go with it."""
        base, query = split_query(self.base_url)
        # Anthropic's clients add the version themselves, so its addresses are published without.
        if is_anthropic and not base.endswith("/v1"):
            base += "/v1"
        return f"{base}/{path}", query

    def key_headers(self, *also: str) -> dict[str, str]:
        """The key as a bearer token, and under these other names."""
        if not self.api_key:
            return {}
        host = urlsplit(self.base_url).hostname or ""
        is_azure = "api-version" in self.address()[1] or host.endswith(".azure.com")
        names = [*also, *(["api-key"] if is_azure else [])]
        return {"Authorization": f"Bearer {self.api_key}"} | dict.fromkeys(names, self.api_key)

    def secrets(self, *, is_error: bool = True) -> list[str]:
        """Its key, and any in its address. In an answer, "lm-studio" is just a word."""
        in_address = (x for name, x in self.address()[1].items() if _SECRET_NAME.search(name))
        forms = (form for x in in_address for form in (x, quote(x, safe=""), quote(x, safe="/")))
        least = 6 if is_error else 16
        return [x for x in dict.fromkeys([self.api_key or "", *forms]) if len(x) >= least]

    def without_key(self, data: bytes, *, is_error: bool = True) -> bytes:
        """Some providers quote a key that they refuse."""
        return masked(data, self.secrets(is_error=is_error))


def masked(data: bytes, secrets: Iterable[str]) -> bytes:
    for secret in secrets:
        data = data.replace(secret.encode(), MASK.encode())
    return data
