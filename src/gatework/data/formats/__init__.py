"""The file formats behind `open_table`."""
