"""What `recipe=tiny` trains and asks: a task, a teacher and a model small enough for a CPU."""

from .model import make_model
from .task import write_questions
from .teacher import Teacher

__all__ = ["Teacher", "make_model", "write_questions"]
