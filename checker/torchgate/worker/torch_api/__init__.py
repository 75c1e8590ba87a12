"""Every private name of torch and torch_xla that torchgate uses, and every patch."""
