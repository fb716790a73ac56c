from .inputs.calibration import read_calibration

__all__ = ["read_calibration"]
