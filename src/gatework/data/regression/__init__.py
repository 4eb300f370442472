"""Reading data with numbers to predict: for each text, each signal or each step."""
