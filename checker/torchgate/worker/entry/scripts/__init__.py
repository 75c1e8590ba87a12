"""An unedited script as a workload."""
