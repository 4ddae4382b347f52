"""Data sets with named columns, which are sliced, joined and transformed without being read."""

from kusari.dataset.tabular.sources import DelegateDataset, from_data
from kusari.dataset.tabular.table import TabularDataset

__all__ = ["DelegateDataset", "TabularDataset", "from_data"]
