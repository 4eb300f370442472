"""Dates, times of day, and the spacing of a series."""
