"""Examples and recordings with their labels."""
