"""Unit tests of pipeline.io."""
