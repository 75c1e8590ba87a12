"""The variables that take libraries offline, and point their lasting caches at torchgate's own."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from torchgate.sandbox.access import WriteAccess, expanded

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
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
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
_NOT_LENT = (".lock", ".incomplete", ".partial", ".locks")
# As deep as the Hub's files lie: REPOSITORY/snapshots/COMMIT.
_DEPTH = 3


def through_proxy(endpoint: str, environ: Mapping[str, str]) -> dict[str, str | None]:
    direct = ",".join(
        filter(None, (environ.get("no_proxy") or environ.get("NO_PROXY"), "127.0.0.1"))
    )
    return {"HF_ENDPOINT": endpoint, "HF_HUB_DISABLE_XET": "1", "no_proxy": direct}


def access_to(own: Path, scratch: str) -> WriteAccess:
    """Scripts keep their own files under TORCH_HOME too, so only its downloads last."""
    home = own.resolve() / "downloads" / "torch"
    (weights := home / "hub" / "checkpoints").mkdir(parents=True, exist_ok=True)
    (made_up := made_up_files(own)).mkdir(exist_ok=True)
    writable = str(own.resolve()), os.path.realpath(scratch), str(weights)
    return WriteAccess(writable, (str(home), str(made_up)))


def made_up_files(own: Path) -> Path:
    return own.resolve() / "downloads" / "stubs"


def caches(
    own: Path, scratch: str, environ: Mapping[str, str], is_virtual: bool
) -> dict[str, str | None]:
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
        # The weights that a virtual chip's runs get from the Hub are made up.
        folder = own / "downloads" / (f"{name}-virtual" if name == "hub" and is_virtual else name)
        _lend(Path(expanded(users, environ)).absolute(), folder)
        variables |= dict.fromkeys(names) | {names[0]: str(folder)}
    return variables


def _lend(users: Path, own: Path, depth: int = _DEPTH) -> None:
    """Folders down to `depth` are made anew, so that further downloads into them are kept."""
    with suppress(OSError):
        for name in (name for name in os.listdir(users) if not name.endswith(_NOT_LENT)):
            source, target = users / name, own / name
            own.mkdir(parents=True, exist_ok=True)
            if depth and source.is_dir():
                _lend(source, target, depth - 1)
            elif own.name == "refs":  # It says which commit one of the Hub's branches is at.
                shutil.copyfile(source, target)
            elif not target.exists():
                target.unlink(missing_ok=True)
                target.symlink_to(source)
