"""For a slow line in a library, the setting with which its user can avoid it."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

from torchgate.model.report import Finding
from torchgate.model.snapshot import Location


class Advice(NamedTuple):
    rule: str
    # Regular expressions for the file, as it is imported, and for part of the function's name
    # or of its line.
    file: str
    source: str
    text: str


ADVICE = (
    Advice(
        "host-sync",
        "torch/amp/grad_scaler.py",
        "found_inf",
        "GradScaler reads whether the gradients overflowed. Train in bfloat16, which needs no "
        "scaler, or give the optimizer fused=True.",
    ),
    Advice(
        "host-sync",
        "torch/distributions/distribution.py",
        "all",
        "A distribution checks its arguments. Pass validate_args=False.",
    ),
    Advice(
        "host-sync",
        "transformers/trainer.py",
        r"isnan\(tr_loss",
        "Trainer checks each loss for NaN. Set logging_nan_inf_filter=False.",
    ),
    Advice(
        "host-sync",
        "transformers/trainer.py",
        r"tr_loss_scalar|grad_norm\.item",
        "Trainer reads the loss and the gradients' norm to log them. Raise logging_steps.",
    ),
    Advice(
        "host-sync",
        "transformers/trainer.py",
        "num_input_tokens_seen",
        "Trainer counts the tokens. Turn include_num_input_tokens_seen off.",
    ),
    Advice(
        "host-sync",
        "transformers/(masking|modeling_attn_mask)_utils.py",
        "_sdpa",
        "The model checks whether any token is masked. If the batches have no padding, leave "
        "attention_mask out of them.",
    ),
    Advice(
        "upload",
        "accelerate/utils/operations.py",
        "non_blocking",
        "Accelerate waits for each batch's upload. Pin the DataLoader's memory, and set "
        "DataLoaderConfiguration(non_blocking=True), or for Trainer "
        'accelerator_config={"non_blocking": True}.',
    ),
    Advice(
        "host-sync",
        "(pytorch_)?lightning(_|/)fabric/utilities/apply_func.py",
        r"\.item\(",
        "Lightning reads each logged value. Leave prog_bar=True out of self.log, and raise "
        "log_every_n_steps.",
    ),
)


def fitted(finding: Finding) -> Finding:
    """The rule's own advice stays if some line has none here."""
    places = finding.locations
    found = [_advice_for(finding.rule, at) for at in places if at.library]
    if not (finding.advice and any(found)):
        return finding
    # A line of the user's is followed by the library's lines under it.
    has_own = any(
        not (at.library or at.note.startswith(("through", "called")) or following.library)
        for at, following in zip(
            places, (*places[1:], replace(places[0], library=False)), strict=True
        )
    )
    texts = [*found, finding.advice * (has_own or not all(found))]
    return replace(finding, advice=" ".join(dict.fromkeys(filter(None, texts))))


def _advice_for(rule: str, at: Location) -> str:
    own = (each for each in ADVICE if each.rule == rule and re.fullmatch(each.file, at.file))
    return next(
        (each.text for each in own if re.search(each.source, f"{at.function} {at.source}")), ""
    )
