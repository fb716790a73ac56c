detector:
  timeout: 600
  max_batch_size: 1
  args: {model_id: facebook/detr-resnet-50}
sam2:
  import_path: tests.pipeline.fake_vision:FakeSegmenter
