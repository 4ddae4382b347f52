"""Looking inside a model without editing it."""

from kusari.inspection.picking import pick
from kusari.inspection.summaries import summary

__all__ = ["pick", "summary"]
