"""On a virtual chip, a model needs only its tensors' names, shapes and types.

Its file of weights is a sparse one with a true header, whether the model is on the Hub, in a folder
that lacks the weights, or has a stub. Such a file is mapped, and never read.
"""

from __future__ import annotations

import io
import os
import sys
import tempfile
import urllib.request
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch

from torchgate import stubs
from torchgate.model.paths import inside
from torchgate.model.workload import Workload
from torchgate.stubs import arrays
from torchgate.stubs.sparse import Layout
from torchgate.worker.errors import UserError
from torchgate.worker.simulate import notes
from torchgate.worker.torch_api import patches

Original = Callable[..., Any]
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")
_CHOOSING_FILES = ("subfolder", "variant", "use_safetensors")
_TYPES = {"float": "F", "bfloat": "BF", "int": "I", "uint": "U", "bool": "BOOL"}
# A smaller file is a pointer of Git LFS.
_LEAST_BYTES = 200
_SECONDS = 300


def stand_in(workload: Workload, cleanup: ExitStack, on_mapped: Callable[[Any], None]) -> None:
    """`on_mapped` gets the storage of each made-up file."""
    real = [os.path.realpath(os.path.expanduser(each)) for each in workload.writes]
    patches.HUB_DOWNLOAD.wrap_if_present(cleanup, partial(_download, real))
    patches.MAP_FILE.wrap(cleanup, partial(_map, on_mapped))
    patches.LOAD.wrap(cleanup, _load)
    patches.TRANSFORMERS_MODEL.wrap_class_method(cleanup, partial(_from_folder, _transformers))
    patches.DIFFUSERS_MODEL.wrap_class_method(cleanup, partial(_from_folder, _diffusers))
    patches.PEFT_ADAPTER.wrap_if_present(cleanup, _peft)
    patches.TIMM_WEIGHTS.wrap_if_present(cleanup, _timm)


def _note() -> None:
    advice = "Figures are those of the real weights, unless a value decides what the step does."
    notes.add("the weights were absent, so their values are made up", advice)


def _map(on_mapped: Callable[[Any], None], map_file: Original, *given: Any, **named: Any) -> Any:
    storage = map_file(*given, **named)
    if stubs.is_made_up(given[0] if given else named["filename"]):
        _note()
        on_mapped(storage)
    return storage


def _load(load: Original, f: Any, *given: Any, **named: Any) -> Any:
    path = f if isinstance(f, str | os.PathLike) else getattr(f, "name", None)
    if isinstance(path, str | os.PathLike) and stubs.is_made_up(path):
        return load(os.fspath(path), *given, **named | {"mmap": True})
    return load(f, *given, **named)


class _Remote(io.RawIOBase):
    """A file on the Hub, of which only what is read is fetched."""

    def __init__(self, url: str, headers: Mapping[str, str], size: int) -> None:
        self.url, self.headers, self.size, self.position = url, headers, size, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = (0, self.position, self.size)[whence] + offset
        return self.position

    def readinto(self, buffer: Any) -> int:
        if (count := min(len(buffer), self.size - self.position)) <= 0:
            return 0
        wanted = {"Range": f"bytes={self.position}-{self.position + count - 1}"}
        request = urllib.request.Request(self.url, headers=wanted)
        for header in self.headers.items():
            request.add_unredirected_header(*header)
        with urllib.request.urlopen(request, timeout=_SECONDS) as answer:
            if answer.status != 206 and self.position:
                raise stubs.UnknownFormat("the server sends only whole files")
            data = answer.read(count)
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


def _download(real: list[str], download: Original, **named: Any) -> Any:
    """A download that really lasts in the user's files, or is of a data set, is left alone."""
    target, name, size = named["destination_path"], named["filename"], named["expected_size"]
    lasts = any(inside(os.path.realpath(target), each) for each in real)
    is_data = "/datasets/" in named["url_to_download"] or "datasets--" in str(target)
    if lasts or is_data or not (size and name.endswith(_WEIGHTS)) or target.exists():
        return download(**named)
    file = io.BufferedReader(_Remote(named["url_to_download"], named["headers"], size), 64 << 10)
    try:
        if name.endswith(".safetensors"):
            layout = arrays.safetensors(file, size, is_public=True)
        elif arrays.is_zip(file):
            layout = arrays.checkpoint(file, size, None)
        else:
            return download(**named)
    except stubs.UnknownFormat:
        return download(**named)
    _write(layout, unfinished := Path(f"{target}.{os.getpid()}.incomplete"))
    return os.replace(unfinished, target)


def _write(layout: Layout, path: Path) -> None:
    with path.open("wb") as file:
        layout.write(file)
    stubs.mark(path)


def _from_folder(
    builder: Original,
    load: Original,
    cls: Any,
    pretrained_model_name_or_path: Any,
    *given: Any,
    **named: Any,
) -> Any:
    path = pretrained_model_name_or_path
    folder = Path(path or os.devnull, named.get("subfolder") or "")
    if _lacks_weights(folder) and (folder / "config.json").exists():
        name, build = builder(cls, folder)
        with torch.device("meta"):
            path = _with_weights(folder, name, _tensors(build()))
        named = {k: v for k, v in named.items() if k not in _CHOOSING_FILES}
    return load(cls, path, *given, **named)


def _transformers(cls: Any, folder: Path) -> tuple[str, Callable[[], Any]]:
    """The checkpoint is of the architecture that its config names, which may lack `cls`'s head."""
    config = cls.config_class.from_pretrained(folder)
    if getattr(config, "quantization_config", None):
        advice = "Run `torchgate stub` on the folder, where it has its weights."
        raise UserError(
            f"{folder} lacks its weights, whose quantized shapes no config gives", advice
        )
    dtype = getattr(config, "dtype", None) or getattr(config, "torch_dtype", None)
    saved = getattr(sys.modules["transformers"], (config.architectures or [""])[0], cls)
    own = saved if getattr(saved, "config_class", None) is type(config) else cls
    return "model.safetensors", lambda: own(config).to(
        dtype if isinstance(dtype, torch.dtype) else None
    )


def _diffusers(cls: Any, folder: Path) -> tuple[str, Callable[[], Any]]:
    return "diffusion_pytorch_model.safetensors", partial(cls.from_config, cls.load_config(folder))


def _peft(
    load: Original, model: Any, model_id: Any, adapter_name: str, *given: Any, **named: Any
) -> Any:
    if _lacks_weights(folder := Path(model_id, named.get("subfolder") or "")):
        state = sys.modules["peft"].get_peft_model_state_dict
        own = state(model, adapter_name=adapter_name) if adapter_name in model.peft_config else {}
        model_id = _with_weights(folder, "adapter_model.safetensors", own)
        named.pop("subfolder", None)
    return load(model, model_id, adapter_name, *given, **named)


def _timm(load: Original, model: Any, pretrained_cfg: Any = None, *given: Any, **named: Any) -> Any:
    """The model is already built, so it keeps its first values."""
    path = (pretrained_cfg or getattr(model, "pretrained_cfg", {})).get("file")
    if path and _lacks_weights(Path(path)):
        return _note()
    return load(model, pretrained_cfg, *given, **named)


def _lacks_weights(folder: Path) -> bool:
    return folder.is_dir() and not any(
        each.suffix in (*_WEIGHTS, ".gguf", ".h5", ".msgpack")
        and "training_args" not in each.name
        and each.exists()
        and each.stat().st_size > _LEAST_BYTES
        for each in folder.iterdir()
    )


def _tensors(model: Any) -> Mapping[str, Any]:
    """A tied weight is saved once."""
    every = model.state_dict(keep_vars=True)
    first = {id(tensor): name for name, tensor in reversed(every.items())}
    return {name: tensor for name, tensor in every.items() if first[id(tensor)] == name}


def _with_weights(folder: Path, name: str, tensors: Mapping[str, Any]) -> str:
    """A temporary folder with links to the other files, since `writes` may cover the real one."""
    copy = Path(tempfile.mkdtemp(), folder.absolute().name)
    copy.mkdir()
    for each in folder.absolute().iterdir():
        if not each.name.endswith((*_WEIGHTS, ".index.json")):
            (copy / each.name).symlink_to(each)
    _write(arrays.with_header(_header(tensors.items())), copy / name)
    _note()
    return str(copy)


def _header(tensors: Iterable[tuple[str, Any]]) -> dict[str, dict[str, object]]:
    header: dict[str, dict[str, object]] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in sorted(tensors, key=lambda each: -each[1].element_size()):
        kind = _TYPES[str(tensor.dtype).removeprefix("torch.").rstrip("0123456789")]
        start, end = end, end + tensor.numel() * tensor.element_size()
        dtype = kind if kind == "BOOL" else f"{kind}{8 * tensor.element_size()}"
        header[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": [start, end]}
    return header
