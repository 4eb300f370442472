"""A number for each text, signal or step, from the other columns alone."""
