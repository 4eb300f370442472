"""Backtests, and what their results show."""
