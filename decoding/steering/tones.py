"""Common tones and their opposites. The list is model-written.

Each is spelled out in three words, since a small model makes little of one, which may have other senses.
"""

_NO_TONE = "ordinary"
# Pairs of opposites. Any of the names on a side selects the words beside them.
_PAIRS = (
    (
        ("positive", "positive, happy and wonderful"),
        ("negative", "negative, unhappy and terrible"),
    ),
    (
        ("happy cheerful joyful upbeat", "happy, cheerful and joyful"),
        ("sad melancholy gloomy sorrowful", "sad, gloomy and sorrowful"),
    ),
    (
        ("hopeful optimistic", "hopeful, optimistic and uplifting"),
        ("hopeless pessimistic bleak", "hopeless, pessimistic and bleak"),
    ),
    (
        ("ominous dark sinister eerie", "ominous, dark and sinister"),
        ("light lighthearted carefree", "bright, carefree and cheerful"),
    ),
    (
        ("scary frightening creepy spooky", "scary, creepy and frightening"),
        ("cosy cozy comforting reassuring", "cozy, warm and comforting"),
    ),
    (
        ("tense suspenseful urgent anxious", "tense, urgent and suspenseful"),
        ("calm peaceful serene relaxed", "calm, peaceful and relaxed"),
    ),
    (
        ("angry furious hostile", "angry, furious and hostile"),
        ("friendly kind warm gentle", "friendly, kind and gentle"),
    ),
    (
        ("funny humorous comic silly", "funny, silly and humorous"),
        ("serious solemn grave", "serious, solemn and grave"),
    ),
    (
        ("formal official", "formal, official and dignified"),
        ("informal casual chatty", "informal, casual and chatty"),
    ),
    (
        ("romantic loving tender", "romantic, loving and tender"),
        ("cold detached impersonal", "cold, detached and impersonal"),
    ),
    (
        ("excited exciting enthusiastic", "exciting, lively and enthusiastic"),
        ("dull boring bored", "dull, boring and tedious"),
    ),
    (
        ("poetic lyrical", "poetic, lyrical and beautiful"),
        ("plain factual dry", "plain, dry and factual"),
    ),
    (
        ("polite courteous", "polite, courteous and respectful"),
        ("rude insulting", "rude, insulting and disrespectful"),
    ),
)
_POLES = {
    name: (words, opposite_words)
    for pair in _PAIRS
    for (side, words), (_, opposite_words) in (pair, pair[::-1])
    for name in side.split()
}


def common() -> list[str]:
    """One name for each tone that has an opposite here."""
    return [side.split()[0] for pair in _PAIRS for side, _ in pair]


def names() -> list[str]:
    """Every name that is spelled out here."""
    return list(_POLES)


def tone_name(tone: str) -> str:
    """ "Very positive" and "very_positive" are "positive"."""
    return tone.lower().replace("_", " ").removeprefix("very ")


def spelled_out(tone: str) -> str:
    """The words for a common tone. Any other stands for itself."""
    name = tone_name(tone)
    if name not in _POLES:
        return tone
    words, _ = _POLES[name]
    return words if name in words.replace(",", "").split() else f"{name}, {words}"


def opposite(tone: str) -> str:
    """The words for a common tone's opposite. Any other tone is set against having none."""
    _, opposite_words = _POLES.get(tone_name(tone), (tone, _NO_TONE))
    return opposite_words
