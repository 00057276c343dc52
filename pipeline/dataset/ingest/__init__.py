"""Ingestion: downloads, labels and decodes the images of a source."""
