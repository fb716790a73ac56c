"""verl imports this as the model's `external_lib`, and then builds it with its vision encoder fixed."""

from .verl._internals import freeze_vision_encoders

freeze_vision_encoders()
