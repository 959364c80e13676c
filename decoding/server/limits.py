"""What one request may ask for, and how many may wait. The library's own limits hold too."""

BODY_BYTES = 2**20
FIELDS = 500
DEPTH = 100  # Of lists and objects within one another.
MAX_TOKENS = 2048  # Of a completion. A chat may ask for any number.
CHOICES = 16  # For one prompt: `n`.
ROWS = 128  # In one request: its prompts times `n`, or times `best_of`.
LOGPROBS = 20
LISTED_TOKENS = 1_000_000  # In one reply's log-probabilities, with their alternatives.
STOPS = 16
STOP_CHARACTERS = 200
ASSETS = 4  # Of each kind: bags, heads and controls.
REQUESTS = 64  # Under way or waiting.
CHARACTERS_A_TOKEN = 16  # A text that must fit whole is refused unread if it has more for each place.
