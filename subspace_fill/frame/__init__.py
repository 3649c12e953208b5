"""The Polars adapter. It validates arguments, samples, converts and streams, and holds no statistics."""
