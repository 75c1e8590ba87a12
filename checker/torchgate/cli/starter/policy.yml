# torchgate's policy. Everything is optional, and `torchgate update` never writes this file.
version: 1

# A job that should have measured these targets, but did not, is an error.
# required_targets: [xla-cpu]

# How much a figure may grow: a share, or an amount.
# tolerances:
#   timing: 5%
#   flops: 10%
#   host_syncs: 1

# What a growth beyond its tolerance does: fail, note or ignore.
# severities:
#   memory: note

# Ops that may fall back to the CPU.
# allow_fallbacks: [torchvision::nms]

# Your own counters' old and new names. torch_xla's are known already.
# renames:
#   OldCounter: NewCounter

# Regular expressions over the counters of the steady steps.
# expect:
#   - unchanged: "aten::.*"
#     except: [aten::nonzero]

# Any of tolerances, severities, allow_fallbacks and expect, for some workloads only.
# workloads:
#   "train_*":
#     severities: {timing: fail}
