"""The embedded model's queue and choice of device, on a fake CTranslate2."""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from harnessopt.core.errors import InputError
from harnessopt.models.base import CallFailed, Request
from harnessopt.models.embedded import convert
from harnessopt.models.embedded.model import Engine, Tuning

WORDS = ["end", *"abcdefgh"]


class Library:
    """Its generators reply with a prompt's last word."""

    def __init__(self):
        self.gpus, self.types = 0, {"float32", "int8_float32"}
        self.made, self.batches, self.computed = [], [], []
        self.on_load = self.on_batch = lambda device: None

    def get_cuda_device_count(self):
        return self.gpus

    def get_supported_compute_types(self, device):
        return self.types

    def Generator(self, path, compute_type, device="cpu", inter_threads=1, intra_threads=0):
        self.on_load(device)
        self.made.append((device, compute_type))
        return Generator(self, device, inter_threads)


class Generator:
    def __init__(self, library, device, replicas):
        self.library, self.device, self.num_generators = library, device, replicas
        self.model_is_loaded, self.held, self.active = True, set(), []
        self.busy_until = 0

    def unload_model(self):
        # As the real one, which ignores the call while it is working, and for a moment after.
        if not self.active and time.monotonic() > self.busy_until:
            self.model_is_loaded, self.held = False, set()

    def load_model(self):
        self.model_is_loaded = True

    def generate_batch(self, prompts, static_prompt=None, **_):
        assert self.model_is_loaded
        prefix = " ".join(static_prompt or ())
        missing = prefix and prefix not in self.held
        self.library.batches.append(prompts)
        self.library.on_batch(self.device)
        self.active.append(prompts)
        time.sleep(0.01)
        if missing:
            self.library.computed.append(prefix)
            self.held.add(prefix)
        self.busy_until = time.monotonic() + 0.005
        self.active.pop()
        return [SimpleNamespace(sequences_ids=[[WORDS.index(one[-1])]]) for one in prompts]


@pytest.fixture
def library(tmp_path, monkeypatch):
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "end"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    chat = {"template": template, "bos_token": "", "eos_token": "end", "context": 99}
    (tmp_path / "chat.json").write_text(json.dumps(chat | {"state_bytes_per_token": 1}))
    monkeypatch.setattr(convert, "converted_model", lambda name: tmp_path)
    monkeypatch.delenv("HARNESSOPT_DEVICE", raising=False)
    monkeypatch.setitem(sys.modules, "ctranslate2", Library())
    return sys.modules["ctranslate2"]


@pytest.fixture
def start(library):
    engines = []

    def started(**tuning):
        engines.append(Engine("fake", Tuning(keeps_memory=False, **tuning)))
        engines[-1].load()
        return engines[-1]

    yield started
    for engine in engines:
        engine.close()


def ask(engine, system, text, seconds=60):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
    return engine.generate(Request(messages), 4, 0, seconds)


def fails_on_gpu(message):
    def fail(device):
        if device == "cuda":
            raise RuntimeError(message)

    return fail


def test_a_system_prompt_is_computed_once_and_lengths_are_never_mixed(library, start):
    engine = start()
    texts = [f"{'a ' * (n % 3)}{word}" for n, word in enumerate("abcdefgh" * 3)]
    with ThreadPoolExecutor(24) as pool:
        replies = list(pool.map(lambda text: ask(engine, "a b", text).text, texts))
    assert replies == [text[-1] for text in texts]
    assert library.computed == ["a b"]
    assert all(len(set(map(len, batch))) == 1 for batch in library.batches)


def test_prefixes_past_the_memory_limit_are_dropped_and_every_call_is_answered(library, start):
    engine, held = start(prefix_bytes=2), []
    library.on_batch = lambda _: held.append(len(engine._generator.held))
    calls = [(system, "a " * n + system) for n in range(4) for system in "abcdef"]
    with ThreadPoolExecutor(24) as pool:
        replies = list(pool.map(lambda call: ask(engine, *call).text, calls))
    assert replies == [system for system, _ in calls]
    assert max(held) <= 2


def test_an_overdue_call_fails_alone(library, start):
    engine, together = start(), threading.Barrier(2)

    def call(seconds):
        together.wait()
        return ask(engine, "a", "b", seconds).text

    with ThreadPoolExecutor(2) as pool:
        late, timely = pool.submit(call, -1), pool.submit(call, 60)
    assert timely.result() == "b"
    with pytest.raises(CallFailed, match="stopped"):
        late.result()


@pytest.mark.parametrize(
    ("gpus", "types", "setting", "chosen"),
    [
        (0, set(), "", ("cpu", "int8")),
        (1, {"float32", "int8_float16", "int8_float32"}, "auto", ("cuda", "int8_float32")),
        (1, {"float32"}, "", ("cuda", "float32")),
        (1, {"float32"}, "CPU", ("cpu", "int8")),
    ],
)
def test_the_device_is_chosen(library, start, monkeypatch, capsys, gpus, types, setting, chosen):
    library.gpus, library.types = gpus, types
    monkeypatch.setenv("HARNESSOPT_DEVICE", setting)
    assert ask(start(), "a", "b").text == "b"
    assert library.made == [chosen] and not capsys.readouterr().err


@pytest.mark.parametrize("when", ["loading", "first use", "later"])
def test_a_failing_gpu_gives_way_to_the_cpu(library, start, capsys, when):
    library.gpus, fail = 1, fails_on_gpu("out of memory")
    if when != "later":
        setattr(library, "on_load" if when == "loading" else "on_batch", fail)
    engine = start()
    library.on_batch = fail
    assert [ask(engine, "a", word).text for word in "bc"] == ["b", "c"]
    assert library.made[-1] == ("cpu", "int8")
    assert capsys.readouterr().err.count("The GPU cannot be used (out of memory)") == 1


def test_an_unknown_device_is_refused(start, monkeypatch):
    monkeypatch.setenv("HARNESSOPT_DEVICE", "tpu")
    with pytest.raises(InputError, match="must be auto or cpu"):
        start()
