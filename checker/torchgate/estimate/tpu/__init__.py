"""Our model of the TPU compiler: how it fuses a program, and what that takes in time and memory."""
