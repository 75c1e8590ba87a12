"""The parts of `torchgate import`. `formats/importer.py` chooses among them."""
