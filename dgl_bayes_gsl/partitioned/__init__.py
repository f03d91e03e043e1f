"""The estimators on Dask tables, of which no process holds more than some partitions."""
