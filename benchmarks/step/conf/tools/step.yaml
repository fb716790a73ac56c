# A call may queue for most of a step, so the time-outs are long.
segmenter: {import_path: "benchmarks.step.fake_tools:FakeSegmenter", num_actors: 3, timeout: 600}
depth: {import_path: "benchmarks.step.fake_tools:FakeDepth", num_actors: 3, timeout: 600}
boxes: {import_path: "benchmarks.step.fake_tools:FakeBoxes", num_actors: 3, timeout: 600}
