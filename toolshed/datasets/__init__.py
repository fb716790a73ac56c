"""Questions about images: the paper's benchmarks, users' own tables and a generated benchmark."""

from .benchmarks import BENCHMARKS, PAPER_KEYS
from .dataset import Dataset, DataSettings
from .pictures import Picture
from .questions import Question

__all__ = ["BENCHMARKS", "PAPER_KEYS", "DataSettings", "Dataset", "Picture", "Question"]
