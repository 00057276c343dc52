"""Runs a torch model: device selection, batched forward passes and temperature scaling."""
