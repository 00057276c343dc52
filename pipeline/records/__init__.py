"""The stages' stored results, one module per file that it describes. None of them imports torch."""
