squarer:
  import_path: tests.launch.fakes:FakeSquarer
  timeout: 300
