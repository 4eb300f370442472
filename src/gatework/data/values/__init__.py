"""Single values as people write them: numbers, missing values and column names."""
