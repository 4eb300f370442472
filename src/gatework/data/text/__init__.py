"""Running text, and sentences with their translations."""
