"""From a prompt to tokens. A `Search` asks for rows to be written, and a `Batch` steps them together."""
