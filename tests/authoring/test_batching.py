import itertools

from tests.vision.batches import invoke_together
from toolshed import BaseTool, batched, tool_method


class Doubler(BaseTool):
    def __init__(self):
        self.batches, self.stamps = [], itertools.count()

    def get_name(self):
        return "doubler"

    @batched()
    def _double(self, items):
        self.batches.append(len(items))
        return [2 * number for number, _ in items]

    @tool_method(pure=True)
    def thrice(self, number: int):
        for _ in range(3):
            number = self._double((number, None))
        return number

    @tool_method(pure=True)
    def after_a_change(self, pair):
        pair[0] += 1
        return self._double(pair)

    @tool_method(pure=True)
    def stamped(self, number: int):
        stamp = next(self.stamps)
        assert stamp < 10, "The call is replayed without end."
        return self._double((number, stamp))


def test_each_step_of_a_chain_is_batched():
    tool = Doubler()
    results = invoke_together(tool, [("thrice", {"number": number}) for number in (1, 3)])
    assert [result.value for result in results] == [8, 24] and tool.batches == [2, 2, 2]


def test_an_item_that_never_repeats_runs_alone():
    results = invoke_together(Doubler(), [("stamped", {"number": number}) for number in (1, 3)])
    assert [result.value for result in results] == [2, 6]


def test_a_call_that_runs_again_gets_the_result_that_it_waited_for():
    tool = Doubler()
    results = invoke_together(tool, [("after_a_change", {"pair": [number, None]}) for number in (1, 3)])
    assert [result.value for result in results] == [4, 8] and tool.batches == [2]
