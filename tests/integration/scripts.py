"""What the tests of every trainer share: fake policies that write text, and a processor."""

import asyncio
import collections
import itertools
import json
import re

from PIL import Image

from toolshed.tools_yaml import build_tools_yaml, write_tools_yaml


def call(name, /, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def photo(red):
    """Its size is no multiple of a patch, so the model's copy differs from the tools'."""
    return Image.new("RGB", (200, 150), (red, 0, 0))


def write_tools(path, toolkit, place=None, **settings):
    schemas = toolkit.episode().schemas()
    text = build_tools_yaml(schemas, router_name=toolkit.router_name, extra_config=place, settings=settings)
    write_tools_yaml(path, text)
    return path


class Chain:
    """Answers "Is the red N?" through three tools, a call a turn, reading nothing but its transcript.

    Every trajectory adds a number of its own, under the same variable names as all others. None goes on
    until `together` of them have stored theirs. So one that saw another's variable would answer No.
    """

    def __init__(self, together, fuses=None, then=None):
        self._amounts = itertools.count(1000, 1000)
        self._stored, self._together, self._all_stored = 0, together, asyncio.Event()
        self._fuses = collections.defaultdict(list, fuses or {})
        self._then = then

    async def __call__(self, transcript):
        red = int(re.search(r"Is the red (\d+)", transcript)[1])
        amount = re.search(r'"amount": (\d+)', transcript)
        if value := re.search(r"The value is (\d+)", transcript):
            return f"<answer>{'Yes' if int(value[1]) == red + int(amount[1]) else 'No'}</answer>"
        if "Stored $sum." in transcript:
            self._stored += 1
            if self._stored == self._together:
                if self._then:
                    self._then()
                self._all_stored.set()
            await self._all_stored.wait()
            fuse = self._fuses[red].pop() if self._fuses[red] else ""
            return call("reader.read", layer="$sum", fuse=str(fuse))
        if "Stored $layer." in transcript:
            return call("adder.add", layer="$layer", amount=next(self._amounts))
        assert "<tool_response>" not in transcript, transcript[-500:]
        return "<think>Red first.</think>\n" + call("painter.red", image_index=0)


def crashing(chain):
    """As the chain, but the engine dies once two variables are stored."""

    async def policy(transcript):
        if "reader.read" in (text := await chain(transcript)):
            raise RuntimeError("the engine died")
        return text

    return policy


def in_turn(*turns):
    """A policy that says these, whatever it is told."""

    async def policy(transcript):
        return turns[transcript.count("<|im_start|>assistant") - 1]

    return policy


def save_processor(folder):
    """Qwen2.5-VL's config, processor and chat template (which ignores `tools`), with a token a byte."""
    import importlib.metadata

    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    vision = {"vision_start": "vision_start", "vision_end": "vision_end"}
    vision |= {"image": "image_pad", "video": "video_pad"}
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *(f"<|{name}|>" for name in vision.values())]
    vocab = {token: index for index, token in enumerate([*special, *sorted(ByteLevel.alphabet())])}
    tokenizer = transformers.Qwen2Tokenizer(
        vocab=vocab, merges=[], eos_token=special[2], pad_token=special[0]
    )
    tokenizer.add_tokens(special, special_tokens=True)
    ids = {f"{key}_token_id": vocab[f"<|{name}|>"] for key, name in vision.items()}
    transformers.Qwen2_5_VLConfig(
        architectures=["Qwen2_5_VLForConditionalGeneration"], **ids
    ).save_pretrained(folder)
    template = importlib.metadata.distribution("trl").locate_file("trl/chat_templates/qwen2_5_vl.jinja")
    images, videos = transformers.Qwen2VLImageProcessor(), transformers.Qwen2VLVideoProcessor()
    processor = transformers.Qwen2_5_VLProcessor(images, tokenizer, videos, template.read_text())
    processor.save_pretrained(folder)
    return processor


async def tokens_in_evaluation(processor, toolkit, policy_turns, question, image):
    """The tokens that `toolshed eval` and SFT would make of the same dialogue."""
    from toolshed.agent import Message, PromptSpec, ScriptedProvider, hermes, run_episode

    async with toolkit.episode([image]) as episode:
        prompt = PromptSpec().with_system(episode.schemas(), [Message("user", question, [image])])
        trajectory = await run_episode(ScriptedProvider(policy_turns), episode, prompt)
        chat = hermes.to_chat(hermes.render(trajectory.messages, episode.schemas()), processor.image_token)
    return processor.apply_chat_template(chat, tokenize=True, return_dict=True)["input_ids"][0][:-1]


#: A dialogue with dependent calls in one turn, a tool's image, broken JSON, an unknown tool and an answer.
DIALOGUE = [
    "\n".join(
        [
            call("painter.red", image_index=0),
            call("adder.add", layer="$layer", amount=1),
            call("reader.read", layer="$sum"),
            call("painter.swatch", colour=[0, 9, 0]),
            call("painter.size", image_index=0),
        ]
    ),
    "<tool_call>{name painter.red}</tool_call>\n"
    + call("painter.rde")
    + call("painter__size", image_index=1),
    "<answer>Yes</answer>",
]
