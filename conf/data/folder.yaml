# Your own images. docs/rgbd.md says how depth maps and camera files are found.
path: null        # a folder, searched with its subfolders, or one image or video
limit: null       # only the first so many images
ids: null           # only these images, by their paths from data.path, such as [kitchen/1.jpg]
max_pixels: 64000000
video_frames: null  # the frames of each video, by default 32; videos among photos count only if it is set

layout: null      # null finds depth maps, cameras and data sets; plain takes every image for a photo
depth_dir: null   # a folder of depth maps named like the images, if they are not found without it
depth_unit: null  # mm, cm, m, or the metres in one stored unit
camera:           # in pixels; whatever is set here wins over camera files
  fx: null
  fy: null
  cx: null
  cy: null
  width: null     # the size at which it was calibrated, if that is not the images'
  height: null
