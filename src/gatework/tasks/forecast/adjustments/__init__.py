"""What is taken out of a history before any model sees it, and put back into the forecast."""
