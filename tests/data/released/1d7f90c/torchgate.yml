version: 1
workloads:
  fallback:
    allow_fallbacks: [aten::median]
