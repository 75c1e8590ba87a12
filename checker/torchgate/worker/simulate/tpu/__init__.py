"""What torch_xla and JAX need, beside the plugin, to take this machine for a TPU host."""
