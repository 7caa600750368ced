"""`irtool golden`: compares what commands print with files that are kept beside their inputs."""
