"""A label for each step, or events, in long recordings."""
