"""Keeps MLflow local where the program names a server in its code, which outranks any variable."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torchgate.sandbox.libraries import MLFLOW_STORE
from torchgate.worker.torch_api import patches


def keep_offline(cleanup: ExitStack) -> None:
    if os.environ.get("MLFLOW_TRACKING_URI") == MLFLOW_STORE:
        patches.MLFLOW_STORE.wrap_if_present(cleanup, _local)


def _local(get: Callable[..., Any], uri: str | None = None, *more: Any, **keywords: Any) -> Any:
    named = uri or sys.modules[patches.MLFLOW_STORE.module].get_tracking_uri()
    is_remote = re.match(r"databricks|(?!file|sqlite)[\w+]+://", named)
    return get(os.path.abspath(MLFLOW_STORE) if is_remote else uri, *more, **keywords)
