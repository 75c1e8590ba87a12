"""Each difference between the supported releases of torch, with how it is detected."""

from __future__ import annotations

from torchgate.worker.torch_api.lookup import Name

# Newer releases, such as 2.13, check Dynamo's guards with the dispatch modes off. 2.9 does not,
# and `dynamo_guards.py` makes up for it.
GUARDS_IGNORE_MODES = Name(
    "torch:_C._dynamo.guards.set_is_in_mode_without_ignore_compile_internals"
)
# Without a tag, the processes that time different code could share Inductor's cache entries.
CACHE_KEY_TAG = Name("torch.compiler.config:cache_key_tag")
# From 2.7 on, Dynamo can be told to skip a function's code with all that it calls.
SET_FRAME_STRATEGY = Name("torch:_C._dynamo.eval_frame.set_code_exec_strategy")
