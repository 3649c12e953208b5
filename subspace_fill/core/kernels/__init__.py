"""The compiled loops. Each processes a tile of rows at once, so that it vectorises."""
