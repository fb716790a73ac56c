# Your own images. docs/annotate.md says how depth maps and camera files are found.
path: null        # a folder, searched with its subfolders, or one image
limit: null       # only the first so many images
max_pixels: 64000000

depth_dir: null   # a folder of depth maps named like the images; null looks beside each image
depth_unit: null  # mm, cm, m, or the metres in one stored unit
camera:           # in pixels; whatever is set here wins over camera files
  fx: null
  fy: null
  cx: null
  cy: null
  width: null     # the size at which it was calibrated, if that is not the images'
  height: null
