"""What an idle worker is given, on a made-up clock."""

from toolshed.runtime.pool.scheduler import Job, Scheduler, WorkerState


def job(image=None, key="pure", method="m"):
    return Job(method, key, None, 1, image, queued_at=0.0)


def run(queue, worker, workers, seconds, *jobs):
    for each in jobs:
        queue.add(each)
    assigned = queue.assign(worker, workers, 0.0)
    queue.finished(worker, seconds)
    return assigned


def trained():
    """Two workers; the first holds image "a". Encoding takes 3 s, and a call on a held image 0.1 s."""
    queue, workers = Scheduler(), [WorkerState(), WorkerState()]
    queue.keeps = 4
    run(queue, workers[0], workers, 3.0, job("a"))
    run(queue, workers[0], workers, 0.1, job("a"))
    return queue, workers


def test_a_call_waits_for_the_holder_while_that_is_cheaper():
    queue, workers = trained()
    queue.add(job("a"))
    assert not queue.assign(workers[1], workers, 0.0)
    assert queue.assign(workers[0], workers, 0.0)
    queue.add(job("a"))
    assert not queue.assign(workers[1], workers, 1.0)
    assert queue.assign(workers[1], workers, 3.5)  # the holder is stuck


def test_a_worker_with_other_work_recomputes_only_for_a_stuck_holder():
    for now, taken in [(3.5, "c"), (6.5, "a")]:
        queue, workers = trained()
        queue.add(job("b"))
        queue.assign(workers[0], workers, 0.0)  # 3 s of work
        queue.add(job("a"))
        queue.add(job("c"))
        assert [each.image for each in queue.assign(workers[1], workers, now)] == [taken]


def test_a_long_backlog_on_one_image_is_shared():
    queue, workers = trained()
    queue.add(job("a"))
    queue.assign(workers[0], workers, 0.0)
    for _ in range(100):
        queue.add(job("a"))
    assert 60 < len(queue.assign(workers[1], workers, 0.0)) < 80


def test_an_image_that_is_being_encoded_is_not_encoded_again():
    queue, workers = trained()
    queue.add(job("b"))
    queue.assign(workers[0], workers, 0.0)
    queue.add(job("b"))
    assert not queue.assign(workers[1], workers, 5.0)


def test_a_batch_that_is_nearly_done_is_waited_for():
    queue, workers = trained()
    queue.batch_limit = 2
    for image in "bc":
        queue.add(job(image))
    assert len(queue.assign(workers[0], workers[:1], 0.0)) == 2  # 6 s of work
    queue.add(job("b"))
    assert not queue.assign(workers[1], workers, 5.0)
    assert queue.assign(workers[1], workers, 0.0)


def test_a_worker_that_takes_a_new_image_takes_the_calls_on_its_old_ones_too():
    queue, workers = trained()
    assert [each.image for each in run(queue, workers[0], workers, 3.0, *map(job, "bca"))] == ["b", "a"]


def test_only_quick_pure_calls_share_an_rpc():
    for seconds, key, size in [(0.0001, "pure", 10), (1.0, "pure", 1), (0.0001, None, 1)]:
        queue, worker = Scheduler(), WorkerState()
        run(queue, worker, [worker], seconds, job(key=key))
        assert len(run(queue, worker, [worker], None, *(job(key=key) for _ in range(10)))) == size


def test_a_robot_moves_once_at_a_time_across_replicas():
    queue, workers = Scheduler(), [WorkerState(), WorkerState()]
    queue.one_at_a_time = {"move"}
    jobs = [job(key=None, method=method) for method in ("move", "move", "look")]
    for each in jobs:
        queue.add(each)
    assert [queue.assign(worker, workers, 0.0) for worker in workers] == [[jobs[0]], [jobs[2]]]
