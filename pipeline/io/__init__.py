"""Input and output of files: images, directories, archives and CSV."""
