"""How a private name of torch is found, and what happens when a release has dropped it."""

from __future__ import annotations

import importlib
import inspect
import os
import re
import sys
from functools import cached_property, reduce
from types import CodeType
from typing import Any


class Missing(LookupError):
    """The probe that needed the name stops, and its figures are reported as not measured."""

    def __init__(self, path: str) -> None:
        package = path.partition(".")[0].partition(":")[0]
        version = getattr(sys.modules.get(package), "__version__", "here")
        super().__init__(f"{package} {version} has no {path.replace(':', '.')}")


class Name:
    """Written `module:attribute.attribute`. Nothing is imported until it is used."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.module, _, attributes = path.partition(":")
        self.attributes = attributes.split(".") if attributes else []

    def get(self) -> Any:
        try:
            return reduce(getattr, self.attributes, importlib.import_module(self.module))
        except (ImportError, AttributeError):
            raise Missing(self.path) from None

    @cached_property
    def value(self) -> Any:
        """As it was when first used, which is fast enough for every op."""
        return self.get()

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.value(*arguments, **keywords)

    def exists(self) -> bool:
        try:
            self.get()
        except Missing:
            return False
        return True


class Function:
    """One of torch's functions that is recognised on the stack, by its file and its name."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.module, _, self.name = path.partition(":")
        self.file = self.module.replace(".", os.sep) + ".py"

    def has(self, code: CodeType) -> bool:
        return code.co_name == self.name and code.co_filename.endswith(self.file)

    def get(self) -> None:
        """A function that was renamed would never be seen, and so count as 0."""
        if not re.search(rf"def {self.name}\(", inspect.getsource(Name(self.module).get())):
            raise Missing(self.path)
