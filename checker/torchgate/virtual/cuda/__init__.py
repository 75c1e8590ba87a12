"""The virtual GPU. It stands in for CUDA's driver and libraries under torch's CUDA build."""
