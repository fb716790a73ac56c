from .inputs.photos import Photo, find_photos

__all__ = ["Photo", "find_photos"]
