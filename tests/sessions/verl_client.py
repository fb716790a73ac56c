"""Run by test_verl.py in verl's environment: verl's real rollout worker, with a scripted engine.

It plays one batch to its end with each tools.yaml, and waits for a line. Then it plays the batches again,
and stops them midway for the test to kill it.
"""

import asyncio
import json
import re
import sys
from pathlib import Path

from tests.integration.scripts import call, in_turn, photo, save_processor
from tests.integration.verl_bench import batch_for, config_for, worker_for
from tests.sessions.fakes import cell


class Lifter:
    """Notes a number of its own, grasps where the question says, and answers with that number.

    No rollout grasps until all have a kernel and a simulator.
    """

    def __init__(self, together, never_ends=False):
        self._started, self._ready, self._together, self._never_ends = 0, 0, together, never_ends
        self.all_ready = asyncio.Event()

    async def __call__(self, transcript):
        if (turn := transcript.count("<|im_start|>assistant")) == 1:
            self._started += 1
            return cell(f"mine = {self._started}\nshow(toolkit.robot.capture_image()['image'])")
        if turn == 3:
            return cell("final_answer(mine)")
        self._ready += 1
        if self._ready == self._together:
            self.all_ready.set()
        await (asyncio.Event() if self._never_ends else self.all_ready).wait()
        pose = re.search(r"Grasp at (.*?)\.<", transcript)[1]
        return cell(f"toolkit.robot.execute_grasp(grasp_pose={pose})['success']")


def say(**message):
    print("SAYS", json.dumps(message), flush=True)


async def main(folder):
    save_processor(folder / "model")
    given = json.loads((folder / "given.json").read_text())
    tasks = [(f"<image>{text}", photo(0), truth, extra) for text, truth, extra in given["tasks"]]

    def play(number, policy, *overrides, tasks=tasks):
        overrides = f"+toolshed.out={folder}/run{number}", "data.max_prompt_length=8192", *overrides
        worker = worker_for(config_for(folder / "model", given["files"][number], *overrides), policy)
        return worker.generate_sequences(batch_for(worker, folder, tasks, 2))

    count, files = 2 * len(tasks), range(len(given["files"]))
    outputs = [await play(number, Lifter(count)) for number in files]
    # verl's own loop has no cells and no scorer with sessions. Its robot needs the row's seed all the same.
    seen = []

    async def looker(transcript):
        seen.append(transcript)
        return await in_turn(call("robot.capture_image"), "done")(transcript)

    stock = "actor_rollout_ref.rollout.agent.default_agent_loop=tool_agent", "data.max_prompt_length=16384"
    await play(0, looker, *stock, tasks=tasks[:1])
    rewards = [output.batch["rm_scores"].sum(-1).tolist() for output in outputs]
    say(rewards=rewards, captured=sum("Captured a" in transcript for transcript in seen))

    await asyncio.to_thread(sys.stdin.readline)
    stuck = [Lifter(count, never_ends=True) for _ in files]
    playing = [asyncio.create_task(play(number, stuck[number])) for number in files]
    await asyncio.gather(*(policy.all_ready.wait() for policy in stuck))
    say(stuck=True)
    await asyncio.wait(playing)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
