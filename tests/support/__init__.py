"""Factories and process helpers that several test modules share."""
