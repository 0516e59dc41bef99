"""What all fits share: the base fit, its statistics and its summary."""
