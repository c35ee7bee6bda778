"""Data sets and batches. Nothing here knows of networks."""

from nnet.data.batch import Batch
from nnet.data.dataset import Dataset, open_data
from nnet.data.loader import Loader

__all__ = ["Batch", "Dataset", "Loader", "open_data"]
