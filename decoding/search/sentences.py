"""Search by sentences: draw several next sentences from one memory, keep the best, and go on."""

import functools
from collections.abc import Sequence

import numpy as np

from decoding.engine.draft import Token
from decoding.engine.reading import Reading, common_length
from decoding.engine.row import Row
from decoding.guarantees.sentences import CONTEXT, ends_a_sentence
from decoding.search import prose, sense
from decoding.search.search import Search, Waits
from decoding.steering import push

SHORTEST, LONGEST = 5, 40  # A candidate's tokens. "No." is too short to be judged, so it goes on.
# How a sentence reads. These weights follow the ratings in `training/fitting/sentences.jsonl`.
PADDING = 4  # Fluency and fit are per token, as if there were this many more.
FLUENCY = 2.0  # For the mean log-probability.
FIT, MOST_FIT = 0.3, 1.0  # Fit counts up to this. More comes of copying.
NEWS, MOST_NEWS = 0.22, 6  # For each word that the story lacks, up to so many. Else dialogue goes in circles.
STALE, REPEAT = 0.2, 0.5  # For each word that the text already has, and for each such run of three words.
STRANGER, KNOWN_NAME = 0.5, 0.1  # For each name that is new to the story, and once for a name that is not.
ASSUMED = 0.2  # For each "the ship" in a story that has had no ship.
NARRATOR = 1.0  # For a story's first "I" or "you" outside quotes, and for leaving the past tense.
ELSEWHERE = 0.6  # For a new paragraph with no speech and no known name. There stories lose their place.
SENSE, BESIDE_SENSE = 1.6, 0.5  # For each point of a probe's rating. The above then count by this share.
# What else it achieves.
WANTED, SHOWN = 3.0, 1.0  # For enough evidence of a goal, before and after the text has shown it.
OVERDUE, DUE_AT = 2.5, 40  # Up to so much more for a goal that has never been shown, by so many tokens.
UNFINISHED = 2.0  # For a sentence that does not end, or a text that ends before half of its length.
PHRASE = 0.8  # For each required phrase, which the model would otherwise put off until it is forced in.
INVITATION = 3.0  # The nats by which a missing phrase's first token is raised.
_STORY_CHARACTERS = 4000  # Repeats and names are looked for this far back.


class Sentences(Search):
    def propose(self, rows: list[Row]) -> Waits[list[Row]]:
        parent = rows[0]
        candidates = [parent.fork(variant) for variant in range(self.job.search)]
        for row in candidates:
            row.pauses, row.bias = self._has_a_sentence, self._invite
        yield candidates
        return list({tuple(row.ids): row for row in candidates}.values())

    def keep(self, candidates: list[Row]) -> Waits[list[Row]]:
        scores = yield from self.score(candidates)
        best, *others = [candidates[number] for number in np.argsort(-scores, kind="stable")]
        return [self.kept_of(best, others)]

    def kept_of(self, best: Row, others: Sequence[Row]) -> Row:
        start = len(self.kept[0].draft.text)
        texts = dict.fromkeys(row.draft.text[start:] for row in others)
        lost = [text for text in texts if text.strip() and text != best.draft.text[start:]]
        self.rejected[len(best.draft.text_tokens)] = lost
        best.pauses = None
        best.mark()
        return best

    def score(self, candidates: list[Row]) -> Waits[np.ndarray]:
        """A sentence's fit is how much likelier the story makes it than it is alone (RankGen's idea)."""
        start_id = self.job.model.tokenizer.start_id
        new_ids = [[token.id for token in self._new_tokens(row)][: self.job.window - 1] for row in candidates]
        alone = [Reading([start_id, *ids], scored=len(ids)) for ids in new_ids]
        for reading in alone:
            reading.is_kept = False
        yield [reading for reading in alone if reading.scored and len(candidates) > 1]
        scores = np.array([self._how_it_reads(*pair) for pair in zip(candidates, alone, strict=True)])

        probe_F = sense.probe_for(self.job.model.origin.fingerprint)
        if probe_F is not None and len(candidates) > 1 and self._is_story(self._split(self.kept[0])[0]):
            wholes = [_whole_reading(row) for row in candidates]
            yield wholes
            features_NF = np.array([sense.features(self.batch.pool, whole.memory) for whole in wholes])
            scores = BESIDE_SENSE * scores + SENSE * features_NF @ probe_F

        scores += [self._what_it_achieves(row) for row in candidates]
        for scorer in self.job.scorers:
            scores += scorer._scores(self.opening.prompt, [row.draft.text for row in candidates])
        return scores

    def _how_it_reads(self, row: Row, alone: Reading) -> float:
        """Small models lose a story by going in circles, bringing in strangers or changing its narrator."""
        tokens, (story, sentence) = self._new_tokens(row), self._split(row)
        if not tokens:  # The text ends here. That wins only where the model clearly wants it.
            return FLUENCY * row.draft.tokens[-1].log_prob
        log_prob = sum(token.log_prob for token in tokens)
        fit = (log_prob - alone.log_prob) / (len(tokens) + PADDING)
        score = FIT * min(fit, MOST_FIT) + FLUENCY * log_prob / (len(tokens) + PADDING)
        score += NEWS * min(MOST_NEWS, prose.new_words(story, sentence))
        score -= STALE * prose.stale_words(story, sentence) + REPEAT * prose.repeats(story, sentence)
        if not self._is_story(story):  # Other texts may well bring in new names.
            return score
        names = prose.names(sentence, self.job.model.tokenizer)
        known = names & set(prose.words(story))
        score += KNOWN_NAME * bool(known) - STRANGER * len(names - known)
        score -= ASSUMED * prose.assumed(story, sentence)
        score -= NARRATOR * (prose.changes_narrator(story, sentence) + prose.leaves_the_past(story, sentence))
        return score - ELSEWHERE * (prose.opens_a_scene(story, sentence) and not known)

    def _what_it_achieves(self, row: Row) -> float:
        parent = self.kept[0]
        score = PHRASE * (len(parent.rules.missing_phrases()) - len(row.rules.missing_phrases()))
        seen = set(parent.in_view())
        fresh = {t.id: t.evidence for t in self._new_tokens(row) if t.evidence and t.id not in seen}
        for number, guide in enumerate(self.job.guides):
            evidence = sum(max(0.0, own[number]) for own in fresh.values())
            # Squared, since a mere hint of a subject is mostly a slip, such as a deck in a kitchen.
            share = min(1.0, evidence / float(guide.tables.tuning.enough)) ** 2
            score += share * self._worth_of_goal(number)
        return score - UNFINISHED * self.is_unfinished(row)

    def _worth_of_goal(self, number: int) -> float:
        parent, tables = self.kept[0], self.job.guides[number].tables
        lately = float(parent.states[number].shown_B[0])
        ever = self._most_shown[number] = max(self._most_shown.get(number, 0.0), lately)
        worth = SHOWN + (WANTED - SHOWN) * push.rest(tables.tuning, lately)
        worth += OVERDUE * min(1.0, len(parent.draft) / DUE_AT) * push.rest(tables.tuning, ever)
        return float(worth) * min(2.0, self.job.strength * abs(float(tables.weight)))

    @functools.cached_property
    def _most_shown(self) -> dict[int, float]:
        """For each guide, the most evidence that the text has had at the end of a sentence."""
        return {}

    def _split(self, row: Row) -> tuple[str, str]:
        """All that the sentence must agree with, and the sentence."""
        draft = row.draft
        start = draft.size_after(len(draft.text_tokens) - len(self._new_tokens(row)))
        known = (draft.settings.note, draft.settings.suffix, draft.before(start, _STORY_CHARACTERS))
        return "\n".join(known), draft.text[start:]

    def _is_story(self, text: str) -> bool:
        return not self.opening.is_chat and prose.is_story(text)

    def is_unfinished(self, row: Row) -> bool:
        draft = row.draft
        if draft.finish_reason == "end" and not draft.is_open_ended and not self.opening.is_chat:
            return len(draft) < draft.settings.length / 2 or not _ends_well(row)
        return draft.finish_reason in ("", "length", "sentence") and not _ends_well(row)

    def _new_tokens(self, row: Row) -> list[Token]:
        """A rule may have taken back some of the parent's."""
        shared = common_length(self.kept[0].draft.token_ids, row.draft.token_ids)
        return row.draft.text_tokens[shared:]

    def _has_a_sentence(self, row: Row) -> bool:
        new = len(row.draft) - len(self.kept[0].draft)
        return new >= LONGEST or (new >= SHORTEST and _ends_well(row))

    def _invite(self, row: Row, logits_V: np.ndarray) -> np.ndarray:
        """Raise the missing phrases, so that some candidates have one where the model likes it."""
        missing = [ids for phrase in row.rules.missing_phrases() for ids in phrase]
        if not missing or not row.rules.steers():
            return logits_V
        logits_V = logits_V.copy()
        for ids in missing:
            begun = max(size for size in range(len(ids)) if row.ids[len(row.ids) - size :] == ids[:size])
            logits_V[ids[begun]] += INVITATION * (1 + min(begun, 1))
        return logits_V


def _whole_reading(row: Row) -> Reading:
    """Of its text in view. The row itself has not read its newest token."""
    ids = row.in_view()
    ids = ids[: max(1, len(ids) - len(row.draft) + len(row.draft.text_tokens))]  # Without an end token.
    reading = Reading(ids, row.memories[0].first(len(ids)))
    reading.is_kept = False
    return reading


def _ends_well(row: Row) -> bool:
    """At the end of a sentence, with no quotation left open in the line."""
    text = row.draft.before(len(row.draft.text), 4 * CONTEXT)
    line = text.rstrip().rpartition("\n")[2]
    return ends_a_sentence(text) and not (line.count('"') % 2 or line.count("“") > line.count("”"))
