"""From a labelled table to diverse scikit-learn members and their definition."""
