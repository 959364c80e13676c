"""Search by sentences: draw several next sentences from one memory, keep the best, and go on."""

import statistics
from collections.abc import Sequence

import numpy as np

from decoding.engine.draft import Token
from decoding.engine.reading import Reading, common_length
from decoding.engine.row import Row
from decoding.guarantees.sentences import CONTEXT, ends_a_sentence
from decoding.search import prose
from decoding.search.search import Search, Waits
from decoding.steering import push

SHORTEST, LONGEST = 5, 40  # A candidate's tokens. "No." is too short to be judged, so it goes on.
FIT_PADDING, MOST_FIT = 4, 1.0  # Fit is per token, as if there were this many more, and counts up to this.
FLUENCY, FLUENT = 1.2, -1.7  # The mean log-probability counts up to this. Likelier sentences are only duller.
WANTED, SHOWN = 3.2, 0.6  # For enough evidence of a goal, before and after the text has shown it.
NEWS, MOST_NEWS = 0.08, 6  # For each word that the story lacks, up to so many. Else dialogue goes in circles.
REPEAT = 0.5  # For each run of three words that the text already has.
STRANGER, KNOWN_NAME = 0.8, 0.4  # For each name that is new to the story, and once for a name that is not.
NARRATOR = 1.0  # For a story's first "I" or "you" outside quotes, and for leaving the past tense.
ELSEWHERE = 1.0  # For a new paragraph with no speech and no known name. There stories lose their place.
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
        scores = np.array([self._score(*pair) for pair in zip(candidates, alone, strict=True)])
        for scorer in self.job.scorers:
            scores += scorer._scores(self.opening.prompt, [row.draft.text for row in candidates])
        return scores

    def _score(self, row: Row, alone: Reading) -> float:
        parent, draft, tokens = self.kept[0], row.draft, self._new_tokens(row)
        log_probs = [token.log_prob for token in tokens] or [draft.tokens[-1].log_prob]
        fit = (sum(log_probs) - alone.log_prob) / (len(tokens) + FIT_PADDING) if tokens else 0.0
        score = min(fit, MOST_FIT) + FLUENCY * min(statistics.fmean(log_probs), FLUENT)

        seen = set(parent.in_view())
        fresh = {token.id: token.evidence for token in tokens if token.evidence and token.id not in seen}
        for number, (guide, state) in enumerate(zip(self.job.guides, parent.states, strict=True)):
            evidence = sum(max(0.0, own[number]) for own in fresh.values())
            tuning = guide.tables.tuning
            rested = float(push.rest(tuning, state.shown_B[0]))
            force = min(2.0, self.job.strength * abs(float(guide.tables.weight)))
            score += force * (SHOWN + (WANTED - SHOWN) * rested) * min(1.0, evidence / float(tuning.enough))

        start = draft.size_after(len(draft.text_tokens) - len(tokens))
        story = "\n".join(
            (draft.settings.note, draft.settings.suffix, draft.before(start, _STORY_CHARACTERS))
        )
        score += self._prose_score(story, draft.text[start:])
        score += PHRASE * (len(parent.rules.missing_phrases()) - len(row.rules.missing_phrases()))
        return score - UNFINISHED * self.is_unfinished(row)

    def _prose_score(self, story: str, sentence: str) -> float:
        """Small models lose a story by going in circles, bringing in strangers or changing its narrator."""
        news = min(MOST_NEWS, prose.new_words(story, sentence))
        score = NEWS * news - REPEAT * prose.repeats(story, sentence)
        if self.opening.is_chat or not prose.is_story(story):  # Other texts may well bring in new names.
            return score
        names = prose.names(sentence, self.job.model.tokenizer)
        known = names & set(prose.words(story))
        score += KNOWN_NAME * bool(known) - STRANGER * len(names - known)
        score -= NARRATOR * (prose.changes_narrator(story, sentence) + prose.leaves_the_past(story, sentence))
        return score - ELSEWHERE * (prose.opens_a_scene(story, sentence) and not known)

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


def _ends_well(row: Row) -> bool:
    """At the end of a sentence, with no quotation left open in the line."""
    text = row.draft.before(len(row.draft.text), 4 * CONTEXT)
    line = text.rstrip().rpartition("\n")[2]
    return ends_a_sentence(text) and not (line.count('"') % 2 or line.count("“") > line.count("”"))
