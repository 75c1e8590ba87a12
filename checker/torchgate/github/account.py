"""Finds the repository and the token on a developer's machine."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from torchgate.github.client import Client
from torchgate.measure.repo import git
from torchgate.model.errors import InputError

_REMOTE = re.compile(r"(?:\w+://)?(?:[^@/]+@)?([^:/]+)(?::\d+)?[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?")


def token_in(environ: Mapping[str, str]) -> str:
    return environ.get("GITHUB_TOKEN") or environ.get("GH_TOKEN") or ""


def connect(environ: Mapping[str, str], root: Path, repository: str) -> tuple[Client, str]:
    host, repository = "github.com", repository or environ.get("GITHUB_REPOSITORY", "")
    if not repository:
        host, repository = _remote(root)
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        raise InputError(f"a repository is written OWNER/NAME, not {repository!r}")
    api_url = environ.get("GITHUB_API_URL")
    if not api_url and host != "github.com":
        raise InputError(f"set GITHUB_API_URL for {host}, as in https://{host}/api/v3")
    api_url = api_url or "https://api.github.com"
    token = token_in(environ) or _token_of_gh(urlsplit(api_url).netloc.removeprefix("api."))
    if not token:
        raise InputError(
            "downloading artifacts needs a token: set GITHUB_TOKEN, or run `gh auth login`"
        )
    return Client(api_url, token), repository


def _remote(root: Path) -> tuple[str, str]:
    """In a fork's clone, the pull request and its runs belong to upstream."""
    for name in ("upstream", "origin"):
        with suppress(git.GitError):
            if match := _REMOTE.fullmatch(git.text(root, "remote", "get-url", name)):
                return match[1], match[2]
    raise InputError("no git remote names a GitHub repository. Give --repo OWNER/NAME.")


def _token_of_gh(host: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["gh", "auth", "token", "--hostname", host]
        return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout.strip()
    return ""
