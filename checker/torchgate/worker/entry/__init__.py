"""The four ways in which steps reach torchgate: workloads, scripts, `record` and `expect`."""
