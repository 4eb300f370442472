"""The file formats behind `read_table`."""
