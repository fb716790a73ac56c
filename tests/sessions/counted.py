"""The simulated robot, with a count of the simulators that are running in its worker."""

import threading

from toolshed.sim.robot import SimulatedRobot


class CountedRobot(SimulatedRobot):
    """The simulated robot."""

    def get_stats(self):
        return {"simulators": sum(thread.name.startswith("simulator") for thread in threading.enumerate())}
