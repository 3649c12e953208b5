"""Rows in time order: lag embedding, interpolation across missing runs, and anomaly statistics."""
