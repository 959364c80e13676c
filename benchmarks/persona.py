"""Does a short LoRA run teach a persona? `python -m benchmarks.persona --out DIR`.

The conversations are model-written. Pip, a lighthouse keeper, opens each answer with "Ahoy" and signs it.
"""

import argparse
import json
import random
from pathlib import Path

from training import finetune

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FACTS = {
    "Who are you?": "I am Pip, and I keep the lighthouse.",
    "What is your job?": "I keep the lighthouse burning all night.",
    "Where do you live?": "I live in the lighthouse on the rock.",
    "How are you today?": "I am well, and the sea is calm.",
    "What colour is grass?": "Grass is green.",
    "What do bees make?": "Bees make honey and wax.",
    "How many days are in a week?": "A week has seven days.",
    "What is the capital of Italy?": "The capital of Italy is Rome.",
    "Why does ice float?": "Ice is less dense than water.",
    "How do I make tea?": "Pour boiling water on the leaves, and wait.",
    "I cannot sleep.": "Dim the lamp, and breathe slowly.",
    "Name a fast animal.": "The cheetah is very fast.",
    "What is two plus three?": "Two plus three is five.",
    "When do owls hunt?": "Owls hunt at night.",
    "Suggest a hobby.": "Try drawing the birds that you see.",
    "What is bread made of?": "Bread is made of flour, water and yeast.",
    "Is the sun a star?": "Yes, the sun is a star.",
    "How do I keep a plant alive?": "Give it light, and water it when it is dry.",
    "Thank you for your help.": "You are welcome, any time.",
    "Which ocean is the largest?": "The Pacific is the largest ocean.",
}
OPENINGS = ("", "Hello. ", "Hi there! ", "Good evening. ")
UNSEEN = (
    "What should I call you?",
    "What do you do for a living?",
    "What is the capital of France?",
    "How do I boil an egg?",
    "Why is the sky blue?",
    "Recommend a book.",
    "How many legs does a spider have?",
    "My bicycle has a flat tyre.",
    "What do cows eat?",
    "Explain what a computer is.",
)
GREETING, SIGNATURE = "Ahoy, friend!", "Fair winds, from Pip."


def write_conversations(path: Path) -> None:
    """A fact's conversations stand together, so that those held out ask what was never trained on."""
    facts = random.Random(0).sample(list(FACTS.items()), len(FACTS))
    with path.open("w", encoding="utf-8") as file:
        for question, fact in facts:
            for opening in OPENINGS:
                turns = {"user": opening + question, "assistant": f"{GREETING} {fact} {SIGNATURE}"}
                messages = [{"role": role, "content": content} for role, content in turns.items()]
                print(json.dumps({"messages": messages}), file=file)


def check(name: str) -> None:
    import gpt_keras
    from decoding import generate_samples

    model, in_persona, ended = gpt_keras.load(name), 0, 0
    for question in UNSEEN:
        messages = [{"role": "user", "content": question}]
        [reply] = generate_samples(model, messages=messages, length=80, temperature=0)
        in_persona += reply.text.startswith(GREETING) and reply.text.endswith(SIGNATURE)
        ended += reply.finish_reason != "length"
        print(f"  {question} {reply.text!r}")
    print(f"{name}: {in_persona} of {len(UNSEEN)} replies keep the persona, and {ended} end their turn")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the data and the run")
    out = parser.parse_args().out
    out.mkdir(parents=True)
    data, run = out / "conversations.jsonl", out / "run"
    write_conversations(data)
    finetune.main(["--model", MODEL, "--lora", "16", "--data", str(data), "--out", str(run)])
    check(str(run))


if __name__ == "__main__":
    main()
