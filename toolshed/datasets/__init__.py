"""Questions about images: published benchmarks, users' own tables and a generated benchmark."""

from .benchmarks import BENCHMARKS, PAPER_KEYS
from .dataset import Dataset
from .pictures import Picture
from .questions import Question
from .settings import DataSettings

__all__ = ["BENCHMARKS", "PAPER_KEYS", "DataSettings", "Dataset", "Picture", "Question"]
