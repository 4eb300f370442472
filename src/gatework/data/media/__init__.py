"""Sounds and images, with their transcripts."""
