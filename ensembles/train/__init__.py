"""From a labelled table to diverse cross-validated members and their definition."""
