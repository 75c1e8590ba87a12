version: 1
required_targets: [cpu, xla-cpu, "cuda-virtual.*", "xla-virtual.*"]

tolerances:
  # Virtual machines of one class still differ. Pull requests are timed in pairs, at 2%.
  stored_timing: 30%

workloads:
  "dispatch_xla*":
    # These run no kernel, so their time is torch_xla's own and matters on a TPU too.
    severities: {timing: fail}
    expect:
      - unchanged: "aten::.*"
  "dispatch_xla[op=empty]":
    expect:
      - changed: "xla::empty"
  nms:
    expect:
      - unchanged: "(aten|torchvision)::.*"
        except: [torchvision::nms]
