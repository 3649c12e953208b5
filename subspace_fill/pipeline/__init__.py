"""The steps of a run as plain functions. They take paths, and return small results that can be pickled and added."""

from .inputs import Input
from .steps import check, fill, fit, impute, report, validate

__all__ = ["Input", "check", "fill", "fit", "impute", "report", "validate"]
