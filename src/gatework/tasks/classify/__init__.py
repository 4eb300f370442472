"""One label for each text or signal."""
