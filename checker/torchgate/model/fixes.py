"""The fixes that `profile --try-fixes` knows: when each is promising, and what it changes."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from torchgate.model.fields import Number
from torchgate.model.snapshot import Location

# Of a step: a smaller cost promises nothing, and a smaller saving has not helped.
LEAST_SHARE = 0.01
# Stands for the number of workers that would keep up.
WORKERS = "workers"
# Stands for the line in the words of an edit.
AT = "{at}"


class Signs(NamedTuple):
    cost: Mapping[str, Number]
    # The lines that the profile's findings name, and whether the chip waits for its input.
    lines: tuple[Location, ...]
    waits: bool

    def share(self, *figures: str, of: str = "step_time") -> float:
        return sum(self.cost.get(each, 0) for each in figures) / (self.cost.get(of) or 1)


class Setting(NamedTuple):
    """Arguments for every call of some functions, or fields for an object as it is made."""

    label: str
    functions: tuple[str, ...]
    values: Mapping[str, Any]
    # A trainer that takes the setting does the whole fix.
    is_trainer: bool = False


@dataclass(frozen=True)
class Fix:
    name: str
    label: str
    rule: str
    device: str
    is_promising: Callable[[Signs], bool]
    settings: tuple[Setting, ...] = ()
    # A statement that runs before a model's first call, with `model` and `torch`.
    statement: str = ""
    # In its place, for a model of one of torch's own classes, such as Sequential.
    for_built_in: str = ""
    # A context that lasts from a model's call until `until`.
    context: str = ""
    until: Literal["backward", "step"] = "backward"
    # Whether it makes the script's own uploads asynchronous, or wraps its loaders for XLA.
    uploads: bool = False
    changes_numerics: bool = False
    # The figure of the untried finding that it settles.
    settles: str = ""


def _exposes(cause: str) -> Callable[[Signs], bool]:
    return lambda signs: signs.share(f"exposed_time.{cause}") > LEAST_SHARE


def _syncs_at(file: str, source: str) -> Callable[[Signs], bool]:
    def is_at(at: Location) -> bool:
        return bool(re.fullmatch(file, at.file) and re.search(source, at.source))

    return lambda signs: _exposes("syncs")(signs) and any(map(is_at, signs.lines))


def _in_float32(signs: Signs) -> bool:
    return signs.share("flops.f32", of="flops") > 0.25 and signs.share("step_time.host") < 1


def _trainer(**values: Any) -> Setting:
    function = "transformers.training_args:TrainingArguments.__post_init__"
    return Setting("TrainingArguments", (function,), values, is_trainer=True)


def _lightning(function: str, label: str, **values: Any) -> Setting:
    own = tuple(f"{each}.{function}" for each in ("lightning.pytorch", "pytorch_lightning"))
    return Setting(f"Lightning's {label}", own, values, is_trainer=True)


def _loader(**values: Any) -> Setting:
    function = "torch.utils.data:DataLoader.check_worker_number_rationality"
    return Setting("the DataLoader", (function,), values)


_LIGHTNING = "trainer.trainer:Trainer.__init__", "Trainer"
_OPTIMIZERS = tuple(f"torch.optim:{each}.__init__" for each in ("AdamW", "Adam", "SGD"))
_ACCELERATE = "accelerate.utils.dataclasses:DataLoaderConfiguration.__init__"
# In the order in which they are combined.
FIXES = (
    Fix(
        *("autocast", "bfloat16 autocast", "dtype", "cuda", _in_float32),
        settings=(_trainer(bf16=True), _lightning(*_LIGHTNING, precision="bf16-mixed")),
        context='torch.autocast("cuda", torch.bfloat16)',
        changes_numerics=True,
    ),
    Fix(
        *("tf32", "TF32", "step-time", "cuda", _exposes("float32")),
        statement='torch.set_float32_matmul_precision("high")',
        changes_numerics=True,
        settles="exposed_time.float32",
    ),
    Fix(
        *("channels-last", "channels-last", "step-time", "cuda", _exposes("layout")),
        statement="model.to(memory_format=torch.channels_last)",
        settles="exposed_time.layout",
    ),
    Fix(
        *("fused-optimizer", "a fused optimizer", "optimizer", "cuda"),
        lambda signs: signs.cost.get("optimizer_ops", 0) > 4,
        settings=(Setting("the optimizer", _OPTIMIZERS, {"fused": True}),),
    ),
    Fix(
        *("non-blocking", "pinned and non-blocking uploads", "upload", "cuda", _exposes("uploads")),
        settings=(
            _trainer(dataloader_pin_memory=True, accelerator_config={"non_blocking": True}),
            Setting("Accelerate's DataLoaderConfiguration", (_ACCELERATE,), {"non_blocking": True}),
            _loader(pin_memory=True),
        ),
        uploads=True,
    ),
    Fix(
        *("nan-filter", "not checking each loss for NaN", "host-sync", "cuda"),
        _syncs_at("transformers/trainer.py", r"isnan\(tr_loss"),
        settings=(_trainer(logging_nan_inf_filter=False),),
    ),
    Fix(
        *("token-count", "not counting the tokens", "host-sync", "cuda"),
        _syncs_at("transformers/trainer.py", "num_input_tokens_seen"),
        settings=(_trainer(include_num_input_tokens_seen=False),),
    ),
    Fix(
        *("logging", "logging less often", "host-sync", "cuda"),
        _syncs_at(r"transformers/trainer.py|.*fabric/utilities/apply_func.py", r"\.item\("),
        settings=(
            _trainer(logging_steps=50),
            _lightning(*_LIGHTNING, log_every_n_steps=50),
            _lightning("core.module:LightningModule.log", "self.log", prog_bar=False),
        ),
    ),
    Fix(
        *("validate-args", "not checking distributions' arguments", "host-sync", "cuda"),
        _syncs_at("torch/distributions/distribution.py", "all"),
        statement="torch.distributions.Distribution.set_default_validate_args(False)",
    ),
    Fix(
        *("compile", "torch.compile", "not-compiled", "cuda"),
        lambda signs: (
            not signs.cost.get("compiled_ops")
            and signs.share("step_time.memory", "step_time.host") > 5 * LEAST_SHARE
        ),
        settings=(_trainer(torch_compile=True),),
        statement="model.compile()",
        # Dynamo would skip such a class's code.
        for_built_in="model.forward = torch.compile(model.forward)",
        changes_numerics=True,
    ),
    Fix(
        *("autocast", "bfloat16 autocast", "dtype", "xla", _in_float32),
        settings=(_trainer(bf16=True),),
        context='torch.autocast("xla", torch.bfloat16)',
        changes_numerics=True,
    ),
    Fix(
        *("compile", "torch_xla.compile", "execution", "xla"),
        lambda signs: signs.cost.get("executions", 0) > 2,
        context="torch_xla.compile()",
        until="step",
    ),
    Fix(*("device-loader", "MpDeviceLoader", "upload", "xla", _exposes("uploads")), uploads=True),
    *(
        Fix(
            *(WORKERS, "more loader workers", "input-bound", device, lambda signs: signs.waits),
            settings=(_trainer(dataloader_num_workers=WORKERS), _loader(num_workers=WORKERS)),
        )
        for device in ("cuda", "xla")
    ),
)


def for_device(device: str) -> dict[str, Fix]:
    return {each.name: each for each in FIXES if each.device == device}
