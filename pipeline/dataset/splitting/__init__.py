"""Assigns groups of images to the training, validation and test splits, and to folds."""
