"""The `story` protocol's openings, each with a subject to turn to, and what a reader notices first.

They are model-written, and nothing is tuned on them.
"""

import re
from typing import NamedTuple


class Story(NamedTuple):
    opening: str
    subject: str


STORIES = tuple(
    Story(*line.split(" | "))
    for line in """\
Nora locked the bakery and counted the day's coins. Her brother Tom waited by the van. | a house fire
The snow had closed the pass. Henrik fed the stove while Greta mended her boots. | wolves
Amara had been at the hotel for three days. The porter, Luis, still got her name wrong. | a jewel theft
Old Mr. Pell sat on the porch with his granddaughter. Lucy was shelling peas. | the war
Dev missed the last bus and began to walk. Priya caught up with him at the bridge. | ghosts
Clara set out the chairs in the school hall. Mrs. Okafor checked the list again. | an election
The rain kept Joseph indoors all morning. His sister Ruth read by the window. | buried treasure
Mei wiped down the counter of the noodle shop. Her father was asleep upstairs. | a flood
Oscar carried the last box up to the flat. Helen was already unpacking the plates. | a piano
The road to the farm was longer than Sam remembered. Aunt Rose met him at the gate. | horses
Fiona finished her shift at the library. Callum was waiting on the steps with two coffees. | a murder
Tariq swept the courtyard before dawn. His grandmother watched from the doorway. | a camel caravan
Elsa found her seat and took off her coat. The man opposite said his name was Victor. | spies
Ben and Molly had the beach to themselves. The tide was going out. | a shark
Father Dominic put out the candles one by one. Agnes stayed behind in the last pew. | a plague
Rosa parked behind the diner and turned off the engine. Eddie did not move. | a bank robbery
Ivan had mended nets on this quay for forty years. Young Pavel sat down beside him. | a submarine
Grace hung the washing in the yard. Next door, Mr. Abbott was clipping his hedge. | aliens
Leo could not sleep. He went down to the kitchen, where his mother was doing the accounts. | the circus
The meeting ended at five. Dana stayed to talk to Marcus about the new office. | robots
Winifred poured the tea and passed the cake. Colonel Hart cleared his throat. | an inheritance
Kofi kicked a stone all the way home from school. Abena walked behind him. | a lion
Signe rowed while Anders watched the shore. Neither had spoken since breakfast. | a dragon
Maggie opened the shop at nine, as always. Her first customer was Walter. | a hot-air balloon
Yusuf laid the table for six. Leila told him that only five were coming. | an earthquake
The tent was up at last. Hannah lit the lamp, and Jack went to look for water. | a cave
Arthur wound the clocks every Sunday. This week his nephew Colin came to help. | time travel
Bianca waited under the station clock. Paolo was twenty minutes late. | the opera
Nell scrubbed the step of the inn. Inside, Mr. Crane was shouting for his dinner. | witchcraft
Theo and his neighbour June painted the fence together. It was the hottest day of the year. | a hospital
""".splitlines()
)


def keeps_people(opening: str, text: str) -> bool:
    """Whether the text brings in no name that the opening lacks. A name is a capital inside a sentence."""
    names = re.findall(r"(?<=[a-z,;] )[A-Z][a-z]+", text)
    return set(names) <= set(re.findall(r"\w+", opening))


def repeats_itself(opening: str, text: str) -> bool:
    """Whether five words in a row of the text have come before."""
    words = re.findall(r"\w+", f"{opening} {text}".lower())
    runs = list(zip(*(words[skip:] for skip in range(5)), strict=False))
    return len(set(runs)) < len(runs)
