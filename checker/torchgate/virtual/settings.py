"""What a front end's environment must hold before torch is imported."""

BEFORE_IMPORT: dict[str, dict[str, str]] = {
    "xla": {},
    # Importing torch would otherwise start TorchTPU, which finds no chip and stays off.
    "tpu": {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"},
}
