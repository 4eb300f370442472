"""Forecasting: a linear path on the lags, and a recurrent network that corrects it."""
