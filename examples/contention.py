"""Three processes compete for a tool with two replicas. They share its queue, so calls wait but none fails.

Run start_tools.py in another terminal, then:  python examples/contention.py
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from toolshed import get_toolkit


def client(name: str) -> str:
    greeting = get_toolkit("examples").greeting
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: greeting.slow_greet(name, delay=0.3), range(4)))
    answered = sum(result.outcome == "ok" for result in results)
    longest = max(result.info.queue_s for result in results)
    return f"{name}: {answered} of 4 calls answered; the longest waited {longest:.1f} s"


if __name__ == "__main__":
    # A connection to Ray does not survive a fork, so spawn the processes.
    with ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as processes:
        print(*processes.map(client, ["Ada", "Grace", "Edsger"]), sep="\n")
    workers = get_toolkit("examples").get_per_actor_stats("greeting")
    print("Calls by replica:", [worker.get("greetings", 0) for worker in workers])
