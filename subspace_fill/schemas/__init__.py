"""Quality gates as `pandera.polars` objects, and `split`, which partitions the rows and raises for none of them."""

from .api import REASON, consistency_schema, input_schema, row_check, split

__all__ = ["REASON", "consistency_schema", "input_schema", "row_check", "split"]
