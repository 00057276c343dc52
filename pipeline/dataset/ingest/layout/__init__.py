"""The steps that reduce a source's directory tree to its class directories."""
