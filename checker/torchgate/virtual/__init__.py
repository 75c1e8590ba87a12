"""The virtual TPU: libtpu's compiler behind a PJRT plugin that runs nothing."""
