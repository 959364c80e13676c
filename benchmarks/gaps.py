"""A passage that was written for its `suffix`, beside one that was written without it.

`python -m benchmarks.gaps --out DIR` goes on where it was stopped, and leaves `pairs.txt` for a blind reader.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import gpt_keras
from benchmarks import blind
from benchmarks.steering_quality import kept
from decoding import generate_text
from decoding.evaluation.stories import STORIES
from gpt_keras.quantized_model import BITS

# One for each of the story protocol's openings. They are model-written, and nothing is tuned on them.
ENDINGS = """\
They drove home without the money.
In the morning there were tracks all round the hut.
She left that night and never paid the bill.
He put the photograph back in his pocket.
They reached her door soaked to the skin.
In the end, only four people came.
By evening the two of them were no longer speaking.
She gave the stranger the last bowl for nothing.
They swept up the pieces and ate from the pan.
He went to bed with his arm in a sling.
She gave him back the ring and walked away.
The old woman laughed until she cried.
When the train stopped, her bag was gone.
They carried it back to the water and let it go.
He promised that he would tell no one.
She started the car again and turned toward the border.
The boy ran home to show his mother the knife.
After that, the hedge was never mentioned again.
They agreed to sell the house in the spring.
She handed in her notice the next day.
Winifred said that she would think about his offer.
Their mother was waiting with the teacher's letter.
They had to swim the rest of the way.
He left with the blue hat under his arm.
The sixth plate stayed empty all night.
It was dawn before she found him.
Since then, the big clock has never struck.
She threw the flowers in the bin.
That afternoon she packed her box and left for London.
They had to paint the dog's side of it all over again.
""".splitlines()
SHARED: dict[str, Any] = {
    "length": 80,
    "temperature": 0.8,
    "min_p": 0.02,
    "sentences": 2,
    "search": 8,
    "seed": 1,
}
QUESTION = "Which passage fills the gap better? The whole should make sense, and lead to its last sentence."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M")
    parser.add_argument("--quantize", choices=BITS)
    args = parser.parse_args()
    write = partial(generate_text, gpt_keras.load(args.model, quantize=args.quantize), **SHARED)
    tasks, with_suffix, without = [], [], []
    for number, ((opening, _), ending) in enumerate(zip(STORIES, ENDINGS, strict=True)):
        tasks.append(f"{opening} [GAP] {ending}")
        with_suffix.append(
            kept(args.out / f"with {number}.json", partial(write, opening, suffix=f" {ending}"))
        )
        without.append(kept(args.out / f"without {number}.json", partial(write, opening)))
    # White space at the ends would tell the two apart.
    passages = ([text.strip() for text in texts] for texts in (with_suffix, without))
    print(blind.preference(args.out, QUESTION, tasks, *passages))


if __name__ == "__main__":
    main()
