"""VNN-LIB 1.0 and 2.x: reading it into a Query, and writing a Query out."""
