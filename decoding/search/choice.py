"""One of several given answers, each weighed by its whole probability."""

import numpy as np

from decoding.engine import filters, penalties
from decoding.engine.draft import Opening
from decoding.engine.row import Row
from decoding.guarantees.joins import gap
from decoding.search.search import Search, Waits


class Choice(Search):
    def propose(self, rows: list[Row]) -> Waits[list[Row]]:
        job, root, texts = self.job, rows[0], self.job.settings.choice
        openings = [self._opening_for(text) for text in texts]
        encode = job.model.tokenizer.encode_within
        answers = [encode(opening.held_back + text) for opening, text in zip(openings, texts, strict=True)]
        longest = max(map(len, answers))
        if longest > min(job.window - 1, job.settings.length if job.settings.given("length") else job.window):
            raise ValueError(f"a choice takes {longest:,} tokens, which is more than the length allows")
        readings = [root.scoring(answer) for answer in answers]
        yield readings

        chances_N = _chances(answers, [reading.log_prob for reading in readings])
        self.scores = dict(zip(texts, chances_N.tolist(), strict=True))
        logits_N = np.log(chances_N + 1e-300)
        for scorer in job.scorers:
            logits_N += np.clip(scorer._scores(self.opening.prompt, texts), -1e30, 1e30)
        best = int(filters.draw(logits_N[None].astype(np.float32), root.key, 0, job.sampling)[0])

        draft = root.draft
        draft.opening = openings[best]
        for token in readings[best].tokens:
            draft.add(token)
        draft.text, draft.finish_reason, draft.cut_short = texts[best], "stop", False
        return rows

    def _opening_for(self, answer: str) -> Opening:
        """The answer is a word of its own, so the prompt gets a space that neither has."""
        opening = self.opening
        if self.job.settings.finish_word or not self.job.model.tokenizer.is_ordinary(opening.ids[-1]):
            return opening
        space = gap(opening.prompt, answer)
        return opening._replace(prompt=opening.prompt + space, held_back=opening.held_back + space)

    def firm_tokens(self) -> int:
        return 0


def _chances(answers: list[list[int]], log_probs: list[float]) -> np.ndarray:
    """An answer that another one begins with has only what that one leaves: "good", but not "good enough"."""
    chances_N = np.exp(penalties.log_softmax(np.array(log_probs)))
    for number in np.argsort([-len(answer) for answer in answers]):
        own = answers[number]
        is_longer_N = [len(other) > len(own) and other[: len(own)] == own for other in answers]
        chances_N[number] = max(chances_N[number] - chances_N[is_longer_N].sum(), 0.0)
    return chances_N / chances_N.sum()
