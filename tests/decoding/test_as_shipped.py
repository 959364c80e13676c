"""Real gpt2 in a process of its own, with the compiler's flags and the graph optimizer as users have them."""

import json
import os
import subprocess
import sys

import pytest

SCRIPT = """
import json, sys
from gpt_keras_common.commands import load_tensorflow
load_tensorflow()
import gpt_keras
from decoding import Classifier, Control, Topic, generate_samples

model, case = gpt_keras.load("gpt2"), json.loads(sys.argv[1])
options = {"steer": Topic(case["bag"]), "greedy": True, "length": 16} | case["settings"]
print(next(generate_samples(model, case["prompt"], **options)).token_ids)
for strength in (1e-9, 1):
    steer = [Classifier("sentiment", "very_positive"), Control("space")]
    options = {"steer": steer, "strength": strength, "num_samples": 4, "length": 30, "seed": 0}
    samples = list(generate_samples(model, "The potato", **options))
    ids = [[model.tokenizer.start_id, *model.tokenizer.encode(sample.text)] for sample in samples]
    head = steer[0]._files.for_model(model)
    odds = [head(model.hidden_states([row]).numpy().mean(1))[0].numpy() for row in ids]
    positive = sum(float(row[2] - row[3]) for row in odds) / len(odds)
    print([positive, sum(len(Topic("space").pattern.findall(sample.text)) for sample in samples)])
"""


@pytest.mark.real
def test_the_authors_tokens_and_a_shipped_head_and_control(shared):
    case = json.loads((shared / "pplm_greedy.json").read_text())[0]
    usual = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, json.dumps(case)], env=usual, text=True)
    tokens, (plain_mood, plain_words), (mood, words) = map(json.loads, printed.splitlines())
    assert tokens == case["token_ids"]
    assert mood > plain_mood + 1 and words >= plain_words + 3
