"""Task graphs. All that a run has is records, under its name and a newline."""
