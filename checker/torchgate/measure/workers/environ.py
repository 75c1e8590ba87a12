"""The environment that the user's code runs in."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

_TOKENS = re.compile(r"(^|_)(GITHUB|GH)[_-](\w+_)?(TOKEN|PAT)$", re.IGNORECASE)
_TOKEN_VALUE = re.compile(r"\b(gh[pousr]_|github_pat_)[A-Za-z0-9_]{20,}")
# Credentials, and the files through which a step could steer later steps that hold the token.
_RUNNER = re.compile(
    r"ACTIONS_|GIT_CONFIG_(COUNT|KEY_|VALUE_|PARAMETERS)"
    r"|GITHUB_(ENV|PATH|OUTPUT|STATE|STEP_SUMMARY)$"
)
# A runner may pass an action's inputs as INPUT_NAME. Any other such variable is the user's own.
ACTION_INPUTS = (
    *("mode", "python", "working-directory", "paths", "select", "device", "platform", "cache"),
    *("virtual", "variant", "shard", "against", "against-python", "base-setup", "pairing"),
    *("budget", "jobs", "baselines", "policy", "snapshots", "id", "comment", "upload", "fail"),
    *("blame", "github-token"),
)
_CACHES = ("XLA_PERSISTENT_CACHE_PATH", "TORCH_CACHING_PRECOMPILE")
_FIXED = {
    "PYTHONHASHSEED": "0",
    "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_CACHE": "0",
    "TORCH_DYNAMO_AUTOMATIC_DYNAMIC_LOCAL_PGO": "0",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}


def without_secrets(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Drop GitHub's tokens, under their own names and under any other."""
    tokens = [value for name, value in environ.items() if _TOKENS.search(name) and len(value) > 3]
    inputs = ACTION_INPUTS if "GITHUB_ACTION_PATH" in environ else ()
    own = {f"INPUT_{each.upper()}".replace("-", mark) for each in inputs for mark in "-_"}
    return {
        name: value
        for name, value in environ.items()
        if not (_TOKENS.search(name) or _RUNNER.match(name) or _TOKEN_VALUE.search(value))
        and name not in own
        and not any(token == value or (len(token) >= 8 and token in value) for token in tokens)
    }


def for_worker(source: Mapping[str, str], platform: str, scratch: str) -> dict[str, str]:
    environ = {
        name: value for name, value in without_secrets(source).items() if name not in _CACHES
    }
    # Idle threads would spin on the core that another workload needs.
    environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    environ |= _FIXED | {"TORCHINDUCTOR_CACHE_DIR": os.path.join(scratch, "inductor")}
    return environ | ({"PJRT_DEVICE": platform} if platform else {})
