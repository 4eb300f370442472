"""The linear path, the recurrent network and the prediction intervals."""
