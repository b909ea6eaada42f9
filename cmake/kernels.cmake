# Libraries behind hashing and the codecs.
