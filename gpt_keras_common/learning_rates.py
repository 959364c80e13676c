"""The optimizers' settings for a model that is trained already, in a run and in Keras's `compile` alike."""

# Peak rates. In ten steps on openai-gpt, a third to a fifth of each did worse, and so did three or four times
# it. Those of SGD are for `SGD_MOMENTUM` and a gradient that is clipped to a norm of 1.
TUNING_RATES = {"adamw": 1e-4, "sgd": 5e-2}
# In twenty steps on gpt2, AdamW gained more at three times its rate, but did harm at ten times, as did SGD
# at five times. These keep a margin for other models and longer runs.
LORA_RATES = {"adamw": 1e-3, "sgd": 3e-1}
# Llama and Qwen, as measured on SmolLM2, have read books already. At the rate above they go on to learn the
# manner of the few that they are tuned on, which costs them on others.
_LLAMA_BOOK_LORA_RATES = LORA_RATES | {"adamw": 3e-4}
SGD_MOMENTUM = 0.9
# With the usual 1e-8, Adam takes full steps on the faint gradients of tokens that no batch holds. Their
# embeddings are also the output layer, so the model forgets rare words as fast as it learns the style.
ADAM_EPSILON = 1e-5


def lora_rates_for_prose(is_llama_or_qwen: bool) -> dict[str, float]:
    return _LLAMA_BOOK_LORA_RATES if is_llama_or_qwen else LORA_RATES
