"""all-MiniLM-L6-v2 as sentence-transformers computes it, without torch."""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

_MODEL = "Xenova/all-MiniLM-L6-v2"


class MiniLM:
    def __init__(self):
        self._tokenizer = Tokenizer.from_file(hf_hub_download(_MODEL, "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(256)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the cores belong to the meter's model
        weights = hf_hub_download(_MODEL, "onnx/model.onnx")
        self._session = onnxruntime.InferenceSession(weights, options)
        self._known = {}

    def __call__(self, texts):
        self._known |= {text: self._embed(text) for text in texts if text not in self._known}
        return np.array([self._known[text] for text in texts])

    def _embed(self, text):
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = self._session.run(None, given)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)
