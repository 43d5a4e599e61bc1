"""One search on the workers of a Dask cluster. The queue and the proof stay here, and errands go out."""
