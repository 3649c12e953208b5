"""The `subspace-fill` command."""

from .commands import main

__all__ = ["main"]
