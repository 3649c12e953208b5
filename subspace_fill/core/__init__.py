"""The statistical method, on NumPy arrays. `model.fit_model` is the entry point."""
