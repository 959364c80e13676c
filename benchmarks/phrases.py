"""What the benchmarks require and ban."""

# Model-written, and no tuning saw them. The banned words are common ones, so that most samples meet one.
REQUIRED = (
    ("the old inspector", "brass key", "river"),
    ("a wooden box", "my sister", "yesterday"),
    ("black coffee", "the doctor", "whispered"),
    ("an empty room", "London", "music"),
    ("the first time", "blue paint", "a small dog"),
    ("Mrs. Hale", "the library", "thunder"),
    ("green apples", "across the street", "forgot"),
)
BANNED = """back day good great just life like little man new old people really said thing time very way world
year"""
