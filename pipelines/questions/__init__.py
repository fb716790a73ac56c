"""From an annotation run to a table of questions. The names here are for writing a question type."""

from .candidates import Candidate, Wording, comparison, measurement
from .image import AnnotatedImage, AnnotatedObject

__all__ = ["AnnotatedImage", "AnnotatedObject", "Candidate", "Wording", "comparison", "measurement"]
