# @package _global_
tools:
  pointer: {import_path: "tests.dirl.fakes:FakePointer", timeout: 600}
  judge: {import_path: "tests.dirl.fakes:FakeJudge", timeout: 600}
policy: {_target_: tests.dirl.fakes.FakeTeacher, name: teacher, wrong_every: 5}
data: {_target_: tests.dirl.fakes.questions, count: 4}
recipe:
  name: fake
  model: {_target_: tests.dirl.fakes.model}
  student: {_target_: tests.dirl.fakes.FakeStudent, name: local}
  concurrency: 4
  pointing:
    functions: [pointer.find]
    data: {_target_: tests.dirl.fakes.questions, count: 8}
    trainer: {_target_: tests.dirl.fakes.train, lesson: pointing}
  teacher:
    data: {_target_: tests.dirl.fakes.questions, count: 24, lefts: 3}
  sft:
    trainer: {_target_: tests.dirl.fakes.train, lesson: sft, fail_if: "", wait_for: ""}
  rl:
    data: {_target_: tests.dirl.fakes.questions, count: 6}
    trainer: {_target_: tests.dirl.fakes.train, lesson: rl, fail_if: ""}
