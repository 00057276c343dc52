"""Reads labels, groups and splits from tables and from the exports of labeling tools."""
