# Libraries behind the I/O engines.
