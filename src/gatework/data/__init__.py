"""Users' files in, validated arrays out. Nothing here imports torch.

Import from the modules: `table` reads any table, `series` reads time series, `output` writes.
"""
