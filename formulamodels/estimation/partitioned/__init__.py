"""Fits to a Dask frame: the step for one partition, and the merge. Dask does the scheduling."""
