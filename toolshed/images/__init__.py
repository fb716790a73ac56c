"""Read photos, videos and depth maps as people save them, and keep a photo's depth and camera with it."""

from toolshed.images.attached import attach_camera, attach_depth, camera_of, crop, depth_of
from toolshed.images.depth import DEPTH_UNITS, load_depth
from toolshed.images.files import MAX_FILE_BYTES, MAX_PIXELS, Source
from toolshed.images.photos import IMAGE_SUFFIXES, exif_focal_length, load_image, to_rgb
from toolshed.images.video import VIDEO_SUFFIXES, Frame, frame_of, is_video, load_video, video_text
from toolshed.images.video_file import MAX_VIDEO_BYTES

__all__ = [
    "DEPTH_UNITS",
    "IMAGE_SUFFIXES",
    "MAX_FILE_BYTES",
    "MAX_PIXELS",
    "MAX_VIDEO_BYTES",
    "VIDEO_SUFFIXES",
    "Frame",
    "Source",
    "attach_camera",
    "attach_depth",
    "camera_of",
    "crop",
    "depth_of",
    "exif_focal_length",
    "frame_of",
    "is_video",
    "load_depth",
    "load_image",
    "load_video",
    "to_rgb",
    "video_text",
]
