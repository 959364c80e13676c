"""What a search notices about a sentence, and the blind pairs that judge it."""

import pytest

import gpt_keras
from benchmarks import blind
from decoding import About
from decoding.engine.job import Job
from decoding.engine.openings import open_all
from decoding.search import prose
from decoding.settings import Settings
from decoding.steering import descriptions

STORY = "Ida counted the crates again. The ferry was late."


def test_repeats_and_new_words_are_counted():
    assert prose.repeats(STORY, " She counted the crates again.") == 2
    assert prose.repeats(STORY, " No, no, no, no.") == 1
    assert prose.new_words(STORY, " The FERRY had brought rum, brandy and brandy.") == 2


def test_words_that_come_again_and_things_that_are_taken_as_known_are_counted():
    assert prose.stale_words(STORY, " Ida counted barrels, barrels and the crates.") == 3
    assert prose.assumed(STORY, " The ferry hit the reef, a rock, and her ship.") == 2


def test_a_first_word_is_a_name_only_if_the_vocabulary_knows_it_best_with_a_capital(tiny_tokenizer):
    assert prose.names(" Soldier after soldier saw Ida in Dover.", tiny_tokenizer) == {"Ida", "Dover"}


@pytest.mark.real
def test_a_real_vocabulary_tells_names_from_other_first_words():
    tokenizer = gpt_keras.load("gpt2").tokenizer
    assert prose.names(" Sarah ran. Water rose. Then it fell. However, Tom slept.", tokenizer) == {
        "Sarah",
        "Tom",
    }


@pytest.mark.parametrize(
    ("story", "sentence", "changes"),
    [
        (STORY, " I had smuggled them in.", True),
        (STORY, ' "Stop," she said, and we stopped.', True),
        (STORY, " “I know you,” she said.", False),
        (STORY, " 'I don't think we can,' she said.", False),
        (STORY + ' "Look here.', ' I found one."', False),
        ("My ferry was late.", " I waited.", False),
    ],
)
def test_a_new_narrator_is_noticed_but_not_in_speech(story, sentence, changes):
    assert prose.changes_narrator(story, sentence) == changes


def test_a_new_paragraph_opens_a_scene_unless_someone_speaks():
    assert prose.opens_a_scene(STORY, "\n\nA bomb fell.") and prose.opens_a_scene(f"{STORY}\n", "It fell.")
    assert not any(prose.opens_a_scene(STORY, text) for text in (" A bomb fell.", '\n\n"Run!"', "\n"))


def test_a_story_may_not_leave_the_past_but_its_people_may():
    assert prose.leaves_the_past(STORY, " Smugglers are people who carry goods.")
    assert not prose.leaves_the_past(STORY, ' "They are here!"')
    assert not prose.leaves_the_past(STORY + ' "Look.', ' They are here!"')


@pytest.mark.parametrize(
    ("prompt", "search", "kind"),
    [
        (STORY, 2, "story"),
        ('"It is late, and we are lost," she said.', 2, "story"),
        ("A ferry is a boat that is used for crossings.", 2, "text"),
        (STORY, 1, "text"),
    ],
)
def test_a_search_steers_a_story_as_a_story(tiny_model, monkeypatch, prompt, search, kind):
    monkeypatch.setattr(
        descriptions, "preface_size", lambda model: 40
    )  # So that the tiny model reads it all.
    job = Job(tiny_model, About("war"), Settings(search=search, seed=0))
    heads = [tiny_model.tokenizer.decode(head[1:]).strip() for head in open_all(job, [prompt])[0].heads]
    assert heads == [f"The following {kind} is about {subject}." for subject in ("war", "something")]


def test_blind_verdicts_are_counted_for_the_text_that_was_meant(tmp_path):
    tasks, ours, others = ([f"{kind} {n}" for n in range(12)] for kind in ("task", "good", "bad"))
    assert "verdicts.txt" in blind.preference(tmp_path, "Which?", tasks, ours, others)
    letters = [line[0] for line in (tmp_path / "pairs.txt").read_text().splitlines() if "good" in line]
    assert set(letters) == {"A", "B"}
    letters[0] = "AB".replace(letters[0], "")
    (tmp_path / "verdicts.txt").write_text("\n".join(letters))
    assert "11 of 12" in blind.preference(tmp_path, "Which?", tasks, ours, others)
    (tmp_path / "verdicts.txt").write_text("A B")
    with pytest.raises(SystemExit, match="each of 12 pairs"):
        blind.preference(tmp_path, "Which?", tasks, ours, others)
