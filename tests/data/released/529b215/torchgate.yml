version: 1
tolerances:
  flops: 10%
severities:
  warmup: note
workloads:
  fallback:
    allow_fallbacks: [aten::median]
