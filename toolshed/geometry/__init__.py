"""Cameras, point clouds, planes and boxes, as pure functions. Metres; x right, y down, z forward."""

from toolshed.geometry.boxes import EDGES, Box, fit_box, fit_inside, fit_object
from toolshed.geometry.camera import Array, Camera
from toolshed.geometry.cloud import PointCloud, cloud_from_depth, in_mask, locate, select, valid_depth
from toolshed.geometry.outliers import inliers
from toolshed.geometry.planes import Plane, find_support

__all__ = [
    "EDGES",
    "Array",
    "Box",
    "Camera",
    "Plane",
    "PointCloud",
    "cloud_from_depth",
    "find_support",
    "fit_box",
    "fit_inside",
    "fit_object",
    "in_mask",
    "inliers",
    "locate",
    "select",
    "valid_depth",
]
