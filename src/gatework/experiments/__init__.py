"""Measurements that compare cells. `reports` draws their results."""
