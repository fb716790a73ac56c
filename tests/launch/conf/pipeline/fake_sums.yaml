_target_: tests.launch.fakes.FakeSums
scale: 1
gpus: 0
concurrency: 4
