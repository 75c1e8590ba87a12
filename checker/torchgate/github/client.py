"""A small REST client with timeouts, bounded retries and refusals that name their cause."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests

from torchgate import __version__
from torchgate.model.errors import TorchgateError

TIMEOUT = (10, 30)
ATTEMPTS = 4
MAX_WAIT = 420
MAX_PAGES = 200
MAX_REDIRECTS = 3


class GitHubError(TorchgateError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Uncertain(GitHubError):
    """No clear answer came, so the request may or may not have taken effect."""


class Client:
    def __init__(
        self,
        api_url: str,
        token: str,
        sleep: Callable[[float], None] = time.sleep,
        timeout: tuple[float, float] = TIMEOUT,
    ) -> None:
        self.api_url = api_url.rstrip("/")
        self.token = token.strip()
        if not (self.token.isascii() and self.token.isprintable()):
            raise GitHubError("the GitHub token holds characters that no token has")
        self.sleep = sleep
        self.timeout = timeout
        self.waited = 0.0
        self.session = requests.Session()
        self.session.headers.update(
            {
                "Accept": "application/vnd.github+json",
                "User-Agent": f"torchgate/{__version__}",
                "X-GitHub-Api-Version": "2022-11-28",
            }
        )
        # Given as `auth`, since a .netrc entry would replace a plain header.
        self.session.auth = self._authorize

    def json(self, method: str, path: str, needs: str = "", **options: Any) -> Any:
        return self._decode(self.request(method, path, needs, **options))

    def pages(self, path: str, needs: str, key: str = "", **query: str) -> Iterator[Any]:
        params: dict[str, str] | None = {"per_page": "100", **query}
        for _ in range(MAX_PAGES):
            response = self.request("GET", path, needs, params=params)
            page = self._decode(response)
            items = page.get(key) if isinstance(page, dict) else page
            if not isinstance(items, list):
                raise GitHubError(f"GitHub's answer to GET {urlsplit(path).path} is not a list")
            yield from items
            if "next" not in response.links:
                return
            path, params = response.links["next"]["url"], None
        raise GitHubError(f"GitHub lists more than {MAX_PAGES} pages")

    def request(
        self, method: str, path: str, needs: str = "", repeatable: bool = True, **options: Any
    ) -> requests.Response:
        """`needs` is the permission to name in a refusal.

        Unless `repeatable`, an unclear outcome is raised at once for the caller to look into.
        """
        url = path if "://" in path else self.api_url + path
        what = f"{method} {urlsplit(url).path}"
        for attempt in range(ATTEMPTS):
            wait: float | None
            try:
                response = self._send(method, url, options)
            except requests.RequestException as cause:
                error: GitHubError = Uncertain(f"{what} got no answer: {type(cause).__name__}")
                wait = None
            else:
                if response.status_code < 300:
                    return response
                error = self._refusal(what, response, needs)
                wait = _rate_limit_wait(response, attempt)
            if wait is None and not (repeatable and isinstance(error, Uncertain)):
                break
            if attempt + 1 == ATTEMPTS or not self.pause(2.0**attempt if wait is None else wait):
                break
        raise error

    def pause(self, seconds: float) -> bool:
        """Wait, unless that would pass the limit on all waiting together."""
        if self.waited + seconds > MAX_WAIT:
            return False
        self.waited += seconds
        self.sleep(seconds)
        return True

    def _send(self, method: str, url: str, options: dict[str, Any]) -> requests.Response:
        """Follow redirects by hand, since requests would turn a POST or a PATCH into a GET."""
        for _ in range(MAX_REDIRECTS + 1):
            response = self.session.request(
                method, url, timeout=self.timeout, allow_redirects=False, **options
            )
            if not response.is_redirect:
                break
            url = urljoin(url, response.headers["Location"])
            options = {key: value for key, value in options.items() if key != "params"}
        return response

    def _authorize(self, request: Any) -> Any:
        """Artifacts are served from another host, which must not get the token."""
        if self.token and urlsplit(request.url)[:2] == urlsplit(self.api_url.lower())[:2]:
            request.headers["Authorization"] = f"Bearer {self.token}"
        return request

    def _decode(self, response: requests.Response) -> Any:
        try:
            return response.json()
        except (ValueError, requests.RequestException) as error:
            raise Uncertain(f"GitHub's answer to {response.request.method} is not JSON") from error

    def _refusal(self, what: str, response: requests.Response, needs: str) -> GitHubError:
        status, said = response.status_code, _message(response)
        message = f"GitHub answered {status} to {what}: {said}".removesuffix(": ")
        if status == 401:
            message += ". The token is missing, wrong or expired."
        elif status in (403, 404) and needs and _rate_limit_wait(response, 0) is None:
            message += "" if "locked" in said else f". The token needs the permission `{needs}`."
        message = message.replace(self.token, "***") if self.token else message
        return (Uncertain if status >= 500 else GitHubError)(message, status)


def _message(response: requests.Response) -> str:
    """A 422 says only "Validation Failed", and lists its reasons apart."""
    with suppress(ValueError, KeyError, TypeError, requests.RequestException):
        answer = response.json()
        said = [answer["message"]]
        said += (e.get("message") if isinstance(e, dict) else e for e in answer.get("errors") or ())
        return ": ".join(str(each) for each in said if each)[:300].rstrip(".")
    return ""


def _rate_limit_wait(response: requests.Response, attempt: int) -> float | None:
    """How long GitHub's documented rules say to wait, if this is a rate limit."""
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if (after := headers.get("retry-after", "")).isdigit():
        return float(after)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdigit():
        return max(int(reset) - time.time(), 0) + 1
    if response.status_code == 429 or "rate limit" in _message(response).lower():
        return 60.0 * 2.0**attempt
    return None
