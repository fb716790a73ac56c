"""The same model text gets the same prompt, stop and reward in evaluation, chat and the three trainers.

Only the generation of tokens is scripted. The trainers are given `SETTINGS`; evaluation and chat learn them
from the `toolshed.json` that TRL's training leaves.
"""

import base64
import io
import json
import subprocess

import httpx
import pytest
from PIL import Image

from tests.agent.fake_apis import Say
from tests.agent.fake_server import FakeModelServer
from tests.evaluation.tables import evaluate, write_rows
from tests.integration.agreement import (
    CASES,
    END,
    OVERSIZED,
    ROOM,
    SETTINGS,
    Model,
    case_of,
    question,
    stops_in,
)
from tests.integration.environments import ROOT, python_of, variables
from tests.integration.scripts import photo, save_processor
from tests.web.test_chat import follow
from toolshed.agent import RequestRejected
from toolshed.integration._sharing import shared
from toolshed.integration.trl import Environment
from toolshed.scoring import score
from toolshed.scoring.answers import scored_response
from toolshed.web.chat.session import _ENDINGS
from toolshed.web.server import WebServer
from toolshed.web.site import Site

pytestmark = pytest.mark.slow

REFUSAL = "The prompt's images exceed max_total_pixels (25,000)."


def save_model(folder):
    import transformers

    processor = save_processor(folder)
    ids = {"bos_token_id": None, "eos_token_id": processor.tokenizer.eos_token_id, "pad_token_id": 0}
    text = {"vocab_size": len(processor.tokenizer), "hidden_size": 16, "intermediate_size": 16, **ids}
    text |= {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    text |= {"rope_parameters": {"rope_theta": 1000.0, "mrope_section": [4, 2, 2]}}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 16}
    saved = transformers.AutoConfig.from_pretrained(folder).to_dict()
    marks = {key: value for key, value in saved.items() if key.startswith(("image_", "video_", "vision_"))}
    config = transformers.Qwen2_5_VLConfig(**marks | {"text_config": text, "vision_config": vision})
    transformers.Qwen2_5_VLForConditionalGeneration(config).save_pretrained(folder)
    return processor


class FrontEnds:
    """Each method runs every case through one of them, and returns what it saw."""

    def __init__(self, toolkit, folder, monkeypatch):
        import torch
        import transformers

        self.toolkit, self.folder, self.weights = toolkit, folder, folder / "model"
        self.processor, self.model = save_model(self.weights), Model()
        photo(10).save(folder / "photo.png")

        def generate(_, input_ids, attention_mask, **__):
            prompts = [ids[mask.bool()] for ids, mask in zip(input_ids, attention_mask, strict=True)]
            turns = [self.model(self.processor.decode(ids)) + END for ids in prompts]
            written = [torch.tensor(self.processor.tokenizer.encode(turn)[:ROOM]) for turn in turns]
            return torch.cat([input_ids, torch.nn.utils.rnn.pad_sequence(written, True, 0)], dim=1)

        monkeypatch.setattr(transformers.Qwen2_5_VLForConditionalGeneration, "generate", generate)

    def table(self, name, questions):
        rows = [
            {"question": q, "answer": "A", "images": ["photo.png"] * q.count("<image>")} for q in questions
        ]
        return write_rows(self.folder / f"{name}.jsonl", rows)

    def trl(self):
        import trl

        self.model, out, trained, rewards = Model(), self.folder / "trl", {}, {}
        size = {
            "per_device_train_batch_size": 2,
            "gradient_accumulation_steps": len(CASES),
            "num_generations": 2,
        }
        config = trl.GRPOConfig(
            out, use_cpu=True, bf16=False, max_steps=1, max_completion_length=ROOM, save_strategy="no", **size
        )
        config.max_tool_calling_iterations = 7
        table = self.table("trl", map(question, CASES))
        with Environment(self.toolkit, self.processor, table, out=out / "run", **SETTINGS) as environment:
            give_rewards = environment.arguments["reward_funcs"]

            async def reward(**given):
                found = await give_rewards(**given)
                rewards.update(zip((case_of(str(prompt)) for prompt in given["prompts"]), found, strict=True))
                return found

            trainer = environment.trainer(str(self.weights), args=config, reward_funcs=reward)
            loss = trainer.compute_loss

            def compute_loss(model, batch, **keywords):
                mask = (batch["completion_mask"] * batch["tool_mask"]).bool()
                for prompt, ids, kept in zip(batch["prompt_ids"], batch["completion_ids"], mask, strict=True):
                    trained[case_of(self.processor.decode(prompt))] = self.processor.decode(ids[kept])
                return loss(model, batch, **keywords)

            trainer.compute_loss = compute_loss
            trainer.train()
            environment.checkpoint().save(self.weights)
        with (
            Environment(
                self.toolkit, self.processor, self.table("over", [OVERSIZED]), **SETTINGS
            ) as oversized,
            pytest.raises(RequestRejected) as refused,
        ):
            oversized.arguments["train_dataset"][0]
        seen = {"prompts": self.model.prompts, "stops": stops_in(out / "run"), "refusal": str(refused.value)}
        return seen | {"rewards": rewards, "trained": trained}

    def evaluation(self, name, *policy):
        self.model = Model()
        data = "data=table", f"data.path={self.table(name, [*map(question, CASES), OVERSIZED])}"
        tools = "cluster=existing", f"cluster.router_name={self.toolkit.router_name}"
        given = *policy, f"policy.model={self.weights}", f"policy.max_tokens={ROOM}", *data, *tools
        _, run = evaluate(self.folder / name, *given, "pipeline.concurrency=1", script=None)
        assert run.info()["prompt"]["tools_prompt"] == SETTINGS["tools_prompt"]
        *records, refused = run.sorted_records()
        assert (
            "No, wait." in records[0]["turns"][0]["raw"] and "No, wait." not in records[0]["turns"][0]["text"]
        )
        rewards = {case_of(record["input"]["question"]): record["scores"]["reward"] for record in records}
        seen = {"prompts": self.model.prompts, "stops": stops_in(run.path), "refusal": refused["error"]}
        return seen | {"rewards": rewards}

    def served(self):
        """The server turns a request into tokens as vLLM does, with the checkpoint's processor."""
        front_ends, server = self, FakeModelServer()

        def part(given):
            if given["type"] == "text":
                return given
            data = base64.b64decode(given["image_url"]["url"].partition(",")[2])
            return {"type": "image", "image": Image.open(io.BytesIO(data))}

        class Script:
            def __getitem__(self, _):
                chat = [
                    {
                        **message,
                        "content": [{"type": "text", "text": c}] if isinstance(c, str) else [*map(part, c)],
                    }
                    for message in server.seen[-1].body["messages"]
                    if (c := message["content"])
                ]
                (ids,) = front_ends.processor.apply_chat_template(
                    chat, add_generation_prompt=True, tokenize=True
                )
                text = front_ends.model(front_ends.processor.decode(ids))
                return Say(text[:ROOM], finish="stop" if len(text) < ROOM else "length")

        server.script, server.models = Script(), [str(self.weights)]
        try:
            return self.evaluation("served", "policy=vllm", f"policy.base_url={server.url}/engine/v1")
        finally:
            server.shutdown()

    def chat(self):
        self.model = Model()
        policy = {"name": "local", "model": str(self.weights), "max_tokens": ROOM}
        server = WebServer(Site(self.toolkit, policy=policy, chats=self.folder / "chats"), port=0)
        options = {"headers": {"Authorization": f"Bearer {server.token}"}, "timeout": 120, "trust_env": False}

        def ask(client, text):
            image = client.post("images", content=(self.folder / "photo.png").read_bytes()).json()["id"]
            asked = {"text": text, "images": [image] * text.count("<image>"), "model": {"provider": "local"}}
            return follow(client, client.post("chat/ask", json=asked).json()["id"])

        try:
            with httpx.Client(base_url=f"{server.address}api/", **options) as client:
                states, refused = (
                    {name: ask(client, question(name)) for name in CASES},
                    ask(client, OVERSIZED),
                )
        finally:
            server.stop()
        reasons, stops, rewards = {text: reason for reason, text in _ENDINGS.items()}, {}, {}
        for name, state in states.items():
            stops[name] = reasons[state["ending"]["text"]] if state["ending"] else "answered"
            turns = [message["text"] for message in state["messages"] if message["role"] == "assistant"]
            rewards[name] = score("choice", scored_response(turns, stops[name] == "answered"), "A")["reward"]
        return {
            "prompts": self.model.prompts,
            "stops": stops,
            "rewards": rewards,
            "refusal": refused["ending"]["text"],
        }

    def elsewhere(self, trainer):
        with shared(self.toolkit, folder := self.folder / trainer, **SETTINGS) as tools_yaml:
            command = [python_of(trainer), "-m", "tests.integration.agreement", trainer, tools_yaml, folder]
            done = subprocess.run(command, cwd=ROOT, env=variables(), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-5000:]
        return json.loads((folder / "seen.json").read_text())


@pytest.mark.timeout(900)
def test_every_front_end_gives_the_same_prompt_stop_and_reward(toolkit, tmp_path, monkeypatch):
    through = FrontEnds(toolkit, tmp_path, monkeypatch)
    found = {"TRL": through.trl(), "local": through.evaluation("local", "policy=local")}
    found |= {"served": through.served(), "chat": through.chat()}
    found |= {trainer: through.elsewhere(trainer) for trainer in ("verl", "openrlhf")}

    prompts = found["local"]["prompts"]
    assert [len(prompts[name]) for name in CASES] == [len(case.turns) for case in CASES.values()]
    first, second = prompts["answers after calling"]
    assert "You may call these:" in first and '"name": "painter.swatch"' in first
    # Scaled to 115×86 and 100×100, the images are 4×3 and 4×4 tokens.
    assert (first.count("<|image_pad|>"), second.count("<|image_pad|>")) == (12, 28)
    assert f"<answer>B</answer>{END}" in second and "Or not." not in second
    trained = {name: case.trained for name, case in CASES.items() if case.trained}
    for name, seen in found.items():
        if name == "TRL":  # it lets no environment end an episode, so its model gets one more, idle, turn
            assert "The episode is over." in seen["prompts"]["too many images"].pop()
        assert seen["prompts"] == prompts, name
        assert seen["stops"] == {key: case.stop for key, case in CASES.items()}, name
        assert seen["rewards"] == {key: case.reward for key, case in CASES.items()}, name
        # Chat has no such setting to name, so it says what the user can do.
        assert (_ENDINGS["max_total_pixels"] if name == "chat" else REFUSAL) in seen["refusal"], name
        if name in ("TRL", "verl", "openrlhf"):
            assert {key: seen["trained"][key] for key in trained} == trained, name
