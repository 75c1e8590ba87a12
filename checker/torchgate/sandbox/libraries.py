"""The variables that take libraries offline, and point their lasting caches at torchgate's own."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from torchgate.sandbox.access import expanded

MLFLOW_STORE = "./mlruns"
# None unsets a variable.
OFFLINE: Mapping[str, str | None] = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_TRACKING_URI": MLFLOW_STORE,
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_REGISTRY_URI": None,
    "MLFLOW_RUN_ID": None,
    "MLFLOW_EXPERIMENT_ID": None,
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "COMET_START_ONLINE": "0",
    "COMET_AUTO_LOG_ENV_DETAILS": "false",
    "COMET_MODE": "offline",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "offline",
    "TRACKIO_SPACE_ID": None,
    "YOLO_OFFLINE": "true",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    # gRPC's own resolver does not accept the sandbox's answers.
    "GRPC_DNS_RESOLVER": "native",
}
# For each folder of downloads: the variables that name it, and its place if none does.
_DOWNLOADS = {
    "hub": (("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE"), "{HF_HOME}/hub"),
    "torch": (("TORCH_HOME",), "{XDG_CACHE_HOME}/torch"),
    "tiktoken": (("TIKTOKEN_CACHE_DIR", "DATA_GYM_CACHE_DIR"), "{TMPDIR}/data-gym-cache"),
    # Its list of fonts takes seconds to make.
    "matplotlib": (("MPLCONFIGDIR",), "{XDG_CONFIG_HOME}/matplotlib"),
}
# Locks are each cache's own, and a download that was cut short would be written to.
_NOT_LENT = (".lock", ".incomplete", ".partial")


def through_proxy(endpoint: str, environ: Mapping[str, str]) -> dict[str, str | None]:
    direct = ",".join(
        filter(None, (environ.get("no_proxy") or environ.get("NO_PROXY"), "127.0.0.1"))
    )
    return {"HF_ENDPOINT": endpoint, "HF_HUB_DISABLE_XET": "1", "no_proxy": direct}


def caches(own: Path, scratch: str, environ: Mapping[str, str]) -> dict[str, str | None]:
    """What the user's caches have downloaded is linked into `own`, so it is not fetched again."""
    variables: dict[str, str | None] = {
        "TRITON_CACHE_DIR": str(own / "triton"),
        "CUDA_CACHE_PATH": str(own / "cuda-jit"),
        # A build that is stopped leaves a lock, for which every later one would wait.
        "TORCH_EXTENSIONS_DIR": os.path.join(scratch, "extensions"),
    }
    places = {"XDG_CACHE_HOME": "~/.cache", "XDG_CONFIG_HOME": "~/.config", "TMPDIR": "/tmp"} | {
        k: v for k, v in environ.items() if v
    }
    places.setdefault("HF_HOME", f"{places['XDG_CACHE_HOME']}/huggingface")
    for name, (names, default) in _DOWNLOADS.items():
        users = next(filter(None, map(environ.get, names)), default.format_map(places))
        _lend(Path(expanded(users, environ)).absolute(), own / "downloads" / name)
        variables |= dict.fromkeys(names) | {names[0]: str(own / "downloads" / name)}
    return variables


def _lend(users: Path, own: Path) -> None:
    """The Hub's `refs` say which commit a branch is at, so the user's are copied each time."""
    for folder, _, names in os.walk(users) if users != own else ():
        copy = own / os.path.relpath(folder, users)
        for name in (name for name in names if not name.endswith(_NOT_LENT)):
            source, target = Path(folder, name), copy / name
            with suppress(OSError):
                if "refs" in copy.relative_to(own).parts:
                    copy.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(source, target)
                elif not target.exists():
                    copy.mkdir(parents=True, exist_ok=True)
                    target.unlink(missing_ok=True)
                    target.symlink_to(source)
