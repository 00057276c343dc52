"""The data set: ingestion of sources, grouping of images by leaf, and splitting."""
