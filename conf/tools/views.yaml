# Several views and video on a laptop, with Python cells. Photos without measured depth get ZoeDepth's.
scene:
  timeout: 600
  args: {model_id: Intel/zoedepth-nyu-kitti}
sam2_video:
  timeout: 600
  max_batch_size: 1
  args: {model_id: facebook/sam2.1-hiera-tiny, erosion_px: 0}
video:
  timeout: 600
code_executor:
  timeout: 600
  args: {persistent: true}
