"""What runs for each call: checks, plans, memory and launches."""
