"""A pipeline whose samples do what the test says."""

from dataclasses import dataclass

from omegaconf import OmegaConf

from toolshed.pipelines.runner import Pipeline


@dataclass
class Number:
    id: str
    value: int


class Squares(Pipeline):
    async def behave(self, sample, attempt):
        pass

    def samples(self):
        return (Number(f"n{value:05}", value) for value in range(self.count()))

    def count(self):
        return self.cfg.data.rows

    async def process(self, sample, attempt):
        attempt.record["output"] = {"square": sample.value**2}
        attempt.record["scores"] = {"reward": 1}
        await self.behave(sample, attempt)

    def summarize(self, run, summary):
        summary["headline"]["sum"] = sum(r["output"]["square"] for r in run.records() if r["status"] == "ok")


def squares(out, *overrides, behave=None):
    base = {"pipeline": {"_target_": "tests.pipeline.fakes.Squares"}, "data": {"rows": 5}, "out": str(out)}
    pipeline = Squares(OmegaConf.merge(base, OmegaConf.from_dotlist(list(overrides))))
    if behave:
        pipeline.behave = behave
    return pipeline
