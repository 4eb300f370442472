"""From a data set to arrays and windows, and from forecasts back to tables."""
