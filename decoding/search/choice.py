"""One of several given answers, each weighed by its whole probability."""

import numpy as np

from decoding.engine import filters, penalties
from decoding.engine.reading import Reading
from decoding.engine.row import Row
from decoding.search.search import Search, Waits


class Choice(Search):
    def propose(self, rows: list[Row]) -> Waits[list[Row]]:
        job, tokenizer, root = self.job, self.job.model.tokenizer, rows[0]
        answers = [tokenizer.encode_within(self.opening.held_back + text) for text in job.settings.choice]
        longest = max(map(len, answers))
        if longest >= job.window or (job.settings.given("length") and longest > job.settings.length):
            raise ValueError(f"a choice takes {longest:,} tokens, which is more than the length allows")
        ids = root.in_view()
        memory = root.memories[0] if len(ids) + longest <= job.window else None
        ids = ids if memory else ids[:1] + ids[1 + longest - job.window :]
        readings = [Reading(ids + answer, memory, len(answer), job.alternatives) for answer in answers]
        yield readings

        log_probs_N = penalties.log_softmax(np.array([reading.log_prob for reading in readings]))
        chances_N = np.exp(log_probs_N)
        # An answer that another one begins with has only what that one leaves: "good", but not "good enough".
        for number in np.argsort([-len(answer) for answer in answers]):
            own = answers[number]
            longer = [len(other) > len(own) and other[: len(own)] == own for other in answers]
            chances_N[number] = max(chances_N[number] - chances_N[longer].sum(), 0.0)
        chances_N /= chances_N.sum()
        self.scores = dict(zip(job.settings.choice, chances_N.tolist(), strict=True))

        logits_N = np.log(chances_N + 1e-300)
        for scorer in job.scorers:
            logits_N += scorer._scores(self.opening.prompt, job.settings.choice)
        drawn = filters.draw(logits_N[None].astype(np.float32), root.key, 0, job.sampling)
        best = int(logits_N.argmax() if job.settings.beams > 1 else drawn[0])
        for token in readings[best].tokens:
            root.draft.add(token)
        root.draft.text, root.draft.finish_reason, root.draft.cut_short = (
            job.settings.choice[best],
            "stop",
            False,
        )
        return rows

    def firm_tokens(self) -> int:
        return 0
