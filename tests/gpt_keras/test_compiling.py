"""XLA compiles anew for each value of an input that it takes for a constant, and says nothing of it."""

import os
import subprocess
import sys

SCRIPT = """
import os, sys
import decoding, gpt_keras

model = gpt_keras.load(sys.argv[1])
for prompts, length in ((["The"], 2), (["The army went to war. " * 5, "A star", "She said"], 40)):
    list(decoding.generate_samples(model, prompts, length=length, batch_size=1, seed=0))
    print(len(os.listdir(sys.argv[2])))
"""


def test_other_pages_and_lengths_compile_nothing(tiny_model_path, tmp_path):
    environment = os.environ | {"TF_XLA_FLAGS": f"--tf_xla_persistent_cache_directory={tmp_path}"}
    command = [sys.executable, "-c", SCRIPT, tiny_model_path, tmp_path]
    printed = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    at_first, later = map(int, printed.split())
    assert 0 < at_first == later
