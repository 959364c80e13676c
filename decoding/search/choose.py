"""Which setting of the search a call asks for."""

from decoding.engine.job import Job
from decoding.search.beams import Beams
from decoding.search.best_of import BestOf
from decoding.search.choice import Choice
from decoding.search.search import Search
from decoding.search.sentences import Sentences
from decoding.search.suffix import TowardSuffix


def search_for(job: Job) -> type[Search]:
    settings = job.settings
    wanted: dict[type[Search], object] = {
        Choice: settings.choice,
        Beams: settings.beams > 1,
        BestOf: settings.best_of > 1,
        TowardSuffix: settings.suffix,
        Sentences: job.search > 1,
    }
    return next(filter(wanted.get, wanted), Search)
