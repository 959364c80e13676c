"""Bad input and requests past a limit get a 4xx in OpenAI's form, which names the cause."""

import json

import pytest

from decoding.server import limits
from decoding.server.fields import FIELDS, WRITING_FIELDS, read_request
from tests.server.client import refusal_of

BAD_BODIES = {
    b"": "the request is not JSON",
    b"{'prompt': 'A'}": "the request is not JSON",
    b'{"prompt": "caf\xe9"}': "the request is not JSON",
    b"[" * 100_000: "the request is not JSON",
    b'["A"]': "the request must be a JSON object",
    b'{"temperature": NaN}': "temperature must be",
    b'{"prompt": "\\ud800"}': "prompt is not valid Unicode at character 1",
    b'{"about": "a\\ud800b"}': "about is not valid Unicode at character 2",
}
BAD_FIELDS = [
    ({"prompt": 7}, "prompt must be a string, token ids, or a list of either, got 7"),
    ({"prompt": []}, "prompt must be a string"),
    ({"prompt": [5, 10**6]}, "a prompt has the token id 1,000,000"),
    ({"max_tokens": 0}, "max_tokens can be 0 only with echo"),
    ({"max_tokens": "5"}, "max_tokens must be"),
    ({"temperature": True}, "temperature must be a number from 0 to 100, got True"),
    ({"top_p": 1.5}, "top_p must be"),
    ({"stream": "yes"}, "stream must be true or false, got 'yes'"),
    ({"stop": [1]}, "stop must be a string or a list of strings, got [1]"),
    ({"logit_bias": {"moon": 1}}, 'logit_bias must be a map such as {"50": -100}'),
    ({"logit_bias": {"5": 101}}, "logit_bias must be a map from token ids to numbers from -100 to 100"),
    ({"logit_bias": {"999999": 1}}, "logit_bias has the token id 999,999"),
    ({"beams": 2}, "this server does not take beams"),
    ({"stepsize": 0.1}, "this server does not take stepsize"),
    ({"tools": [{"type": "function"}]}, "this server does not take tools"),
    ({"response_format": {"type": "xml"}}, "response_format.type must be text, json_object or json_schema"),
    ({"response_format": {"type": "json_schema"}}, "response_format.json_schema.schema is missing"),
    ({"json_schema": "schema.json"}, "json_schema must be a dict"),
    ({"search": 4, "temperature": 0}, "search needs sampling"),
    ({"bans": ["war"]}, "unknown field 'bans'; did you mean ban?"),
    ({"banned": "war", "ban": "moon"}, "unknown field 'banned'; did you mean ban?"),
    ({"required": "war"}, "unknown field 'required'; did you mean require?"),
    ({"promt": "A"}, "unknown field 'promt'; did you mean prompt?"),
    ({"maxTokens": 3}, "unknown field 'maxTokens'; did you mean max_tokens?"),
    ({"temprature": 0}, "unknown field 'temprature'; did you mean temperature?"),
    ({"guided_choice": ["a", "b"]}, "unknown field 'guided_choice'; did you mean choice?"),
    ({"messages": [{"role": "user", "content": "A"}]}, "send messages to /v1/chat/completions"),
    ({"require": "moon", "ban": "moon"}, "holds 'moon', which is banned"),
    ({"about": {"words": "war"}}, "about.text is missing"),
    ({"about": {"text": "war", "wieght": 2}}, "unknown field 'about.wieght'"),
    ({"tone": "sad:1000"}, "a weight must be"),
    ({"instead_of": "peace"}, "instead_of needs one value for each about and tone: 0, not 1"),
    ({"discrim": "mood", "class_label": "sleepy"}, "needs a class_label among negative, positive"),
    ({"discrim": "mood"}, "the head mood needs a class_label"),
    # Past a limit.
    ({"max_tokens": 2049}, "2,048"),
    ({"about": json.loads("[" * 200 + "]" * 200)}, "about is nested more than 100 deep"),
    ({"n": 17}, "n must be"),
    ({"logprobs": 21}, "logprobs must be"),
    ({"prompt": ["A"] * 43, "n": 3}, "the request asks for 129 texts; the limit is 128"),
    ({"stop": list("abcdefghijklmnopq")}, "stop takes up to 16 strings of 200 characters"),
    ({"stop": "a" * 201}, "stop takes up to 16 strings of 200 characters"),
    ({"bag_of_words": ["sky"] * 5}, "bag_of_words has 5 names; the limit is 4"),
    ({"note": "The moon. " * 30}, "the note has 300 characters; with this model the limit is 256"),
    ({"note": "The moon. " * 20}, "with this model the limit is 16"),
    ({"prompt": [5] * 65, "echo": True, "logprobs": 1}, "with echo and logprobs the limit is 64"),
    ({"prompt": ["A", "B"], "n": 16, "max_tokens": 2000, "logprobs": 20}, "would list 1,344,000 tokens"),
]


@pytest.mark.parametrize("body", BAD_BODIES, ids=lambda body: str(body[:20]))
def test_a_body_that_cannot_be_read(server, body):
    status, message = refusal_of(server.post(data=body))
    assert status == 400 and BAD_BODIES[body] in message


@pytest.mark.parametrize(("fields", "cause"), BAD_FIELDS, ids=[cause for _, cause in BAD_FIELDS])
def test_a_bad_field_is_refused_before_a_stream_begins(server, fields, cause):
    status, message = refusal_of(server.post(json={"stream": True} | fields))
    assert status == 400 and cause in message


def test_no_field_of_a_wrong_type_is_taken_for_the_servers_own_fault(server):
    for name in (*WRITING_FIELDS, "prompt", "n", "echo", "logprobs", "stream", "response_format", "model"):
        for value in ([[None]], {"text": []}, -1e300):
            if isinstance(value, dict) and name in ("json_schema", "chat_template_kwargs"):
                value = [value]  # These take any object.
            status, message = refusal_of(server.post(json={name: value}))
            assert status == (404 if name == "model" else 400), (name, value, message)


def test_half_a_surrogate_pair_is_refused_in_every_field():
    for name in FIELDS:
        for value in ("a\ud800", ["\udc00"], [{"text": "\ud800"}], {"\ud800": 1}):
            with pytest.raises(ValueError, match=f"^{name} is not valid Unicode"):
                read_request({name: value}, is_chat=name == "messages")


def test_what_clients_send_for_other_servers_and_for_off_changes_nothing():
    plain = {"seed": 1, "stop": ["\n"], "max_tokens": 9}
    samplers = "mirostat_tau top_a typical_p tfs rep_pen repeat_penalty repetition_penalty_range min_keep"
    samplers += " encoder_repetition_penalty no_repeat_ngram_size dry_multiplier dry_base xtc_probability"
    samplers += " top_n_sigma min_temp max_temp temperature_last length_penalty num_beams n_probs beams"
    others = dict.fromkeys(samplers.split(), 1) | {"user": "me", "store": False, "mode": "chat"}
    others |= {"stopping_strings": ["\n"], "max_new_tokens": 9, "banned_strings": [], "min_tokens": 0}
    for off in ({"top_k": -1}, {"top_k": 0}, {"min_p": 0}, {"suffix": "", "regex": "", "json_schema": {}}):
        settings = read_request(plain | others | off, is_chat=False).settings
        assert settings == read_request(plain, is_chat=False).settings and settings.filters == (0, 0.9)


@pytest.mark.parametrize("messages", [[], "Hello", [{"role": "user"}], [{"role": 5, "content": "Hello"}]])
def test_bad_messages(server, messages):
    status, message = refusal_of(server.post("/v1/chat/completions", json={"messages": messages}))
    assert status == 400 and "message" in message


def test_a_body_may_be_as_large_as_the_limit_whether_or_not_it_states_its_length(server):
    largest = json.dumps({"max_tokens": 1}).encode().ljust(limits.BODY_BYTES)
    assert server.post(data=largest).status_code == 200
    for body in (largest + b" ", iter([largest, b" "])):
        refused = refusal_of(server.post(data=body))
        assert refused == (413, "the request is larger than the limit of 1,048,576 bytes")


@pytest.mark.parametrize(
    ("field", "file", "known"),
    [
        ("bag_of_words", "sky.txt", "military, space, sky"),
        ("discrim", "mood.keras", "mood"),
        ("control", "calm.keras", "calm"),
    ],
)
def test_an_asset_is_named_and_never_given_by_its_path(server, assets, monkeypatch, field, file, known):
    monkeypatch.chdir(assets)
    for path in (str(assets / file), file, f"../{assets.name}/{file}"):
        for given in (path, {"name": path}):
            status, message = refusal_of(server.post(json={field: given}))
            assert status == 400 and message.startswith("unknown ")
            assert message.endswith(f"this server has {known}")


def test_a_phrase_that_is_a_files_name_is_only_a_phrase(server, assets, monkeypatch):
    monkeypatch.chdir(assets)
    reply = server.post(json={"require": "sky.txt", "ban": "moon", "max_tokens": 12, "seed": 0})
    assert "sky.txt" in reply.json()["choices"][0]["text"]


def test_while_the_model_loads_clients_are_told_to_come_back(start_server):
    server = start_server(held=True)
    health, refused = server.get("/health"), server.post(json={})
    assert (health.status_code, health.json()) == (503, {"status": "loading", "message": "loading the model"})
    assert refusal_of(refused) == (503, "the server is not ready yet: loading the model")
    assert refused.headers["Retry-After"] == "2"
    server.release()
    assert server.get("/health").json() == {"status": "ready"}
