"""Data sets and batches. Nothing here knows of networks."""

from nnet.data.dataset import Dataset, open_data
from nnet.data.loader import Batch, Loader

__all__ = ["Batch", "Dataset", "Loader", "open_data"]
