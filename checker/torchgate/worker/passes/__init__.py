"""The passes that count, trace and time steps, and the observer that they share."""
