import gzip
import json

import openpyxl
import pytest

from gpt_keras_common.lists import read_phrases, read_prompts

PHRASES = ["Mars", "black hole", "don't"]
PROMPTS = ["The river", "Well, then", '"Stop," she said']


def saved(tmp_path, name, content):
    path = tmp_path / name
    if isinstance(content, list):
        workbook = openpyxl.Workbook()
        for row in content:
            workbook.active.append(row)
        workbook.save(path)
    else:
        path.write_bytes(gzip.compress(content.encode()) if name.endswith(".gz") else content.encode())
    return path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Mars\n\n black  hole \ndon't\nMars"),
        ("a.txt", "```\n# mine\nMars  # red\nblack hole\ndon't\n```"),
        ("a.txt", "Mars,\n'black hole',\ndon't"),
        ("a.txt", '"Mars", "black hole",\n"don\'t"'),
        ("a.csv", "Mars, black hole, don't"),
        ("a.csv", "Banned word,Reason\nMars,too red\nblack hole,dark\ndon't,rude"),
        ("a.txt", "Reason\tKeywords\ntoo red\tMars\ndark\tblack hole\nrude\tdon't"),
        ("a.csv", "Mars,3\nblack hole,0.5\ndon't,1"),
        ("a.csv", "My list\n\nword\nMars\nblack hole\ndon't"),
        ("a.json", json.dumps([[word, 0.5] for word in PHRASES])),
        ("a.txt", '# mine\nMars, "black hole";don\'t  # a remark'),
        ("a.txt", "1. Mars\n• black hole\n- don't"),
        ("a.txt", "Mars，black hole、don't"),
        ("a.txt", "'Mars', ‘black hole’, “don't”"),
        ("a.txt", "[Mars, black hole, don't]"),
        ("a.txt", repr(PHRASES)),
        ("a.py", "# mine\nWORDS = {\n  'Mars',\n  'black hole',  # two words\n  \"don't\",\n}\n"),
        ("a.txt", json.dumps(PHRASES, indent=2)),
        ("a.json", json.dumps({"name": "space", "words": PHRASES})),
        ("a.json", json.dumps(dict.fromkeys(PHRASES, 0.5))),
        ("a.jsonl", "\n".join(json.dumps({"word": word, "kind": "noun"}) for word in PHRASES)),
        ("a.csv", "Word;Note\nMars;red\nblack hole;dark\ndon't;verb"),
        ("a.csv", "word\nMars\nblack hole\ndon't"),
        ("a.xlsx", [["Mars"], ["black hole"], [], ["don't"]]),
        ("a.xlsx", [PHRASES]),
        ("a.xlsx", [["Word", "Weight"], *([word, 1] for word in PHRASES)]),
    ],
)
def test_phrases_as_people_save_them(tmp_path, name, content):
    assert read_phrases(saved(tmp_path, name, content)) == PHRASES


def test_phrases_keep_their_commas_numbers_and_signs(tmp_path):
    path = saved(tmp_path, "a.txt", '"Well, well"\n10,000 miles\n1984\nQ:\nC#\n[sic]')
    assert read_phrases(path) == ["Well, well", "10,000 miles", "1984", "Q:", "C#", "[sic]"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.json"])
def test_no_phrase_is_dropped_or_cut(tmp_path, name):
    phrases = ["#hashtag", "said, more softly", "iPhone*", "this|that", "term", "Dune: Messiah", "###", "//"]
    phrases += ["— he said", "*", "light,", "and/or", "🐉", "1984"]
    content = json.dumps(phrases).replace("/", "\\/") if name == "a.json" else "\n".join(phrases)
    assert read_phrases(saved(tmp_path, name, content)) == phrases


def test_one_line_is_parted_at_its_commas_and_several_are_not(tmp_path):
    path = saved(tmp_path, "a.txt", '#tag, iPhone*, this|that, "the # sign"')
    assert read_phrases(path) == ["#tag", "iPhone*", "this|that", "the # sign"]
    assert read_phrases(saved(tmp_path, "a.txt", "[sic], [Chorus]")) == ["[sic]", "[Chorus]"]
    with pytest.warns(UserWarning, match="each line is one phrase"):
        assert read_phrases(saved(tmp_path, "a.txt", "well, well\nso, then")) == ["well, well", "so, then"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Avoid,Why\ngun,violent\nrum,strong"),
        ("a.txt", "gun\tviolent\nrum\tstrong"),
        ("a.xlsx", [["gun", "violent"], ["rum", "strong"]]),
        ("a.json", '{"gun": "violent", "rum": "strong"}'),
    ],
)
def test_words_beside_reasons_need_a_named_column(tmp_path, name, content):
    with pytest.raises(ValueError, match='"word"'):
        read_phrases(saved(tmp_path, name, content))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\n\n".join(PROMPTS)),
        ("a.txt.gz", "\n".join(PROMPTS)),
        ("a.csv", "\n".join(PROMPTS)),
        ("a.txt", "\n".join(json.dumps({"id": 1, "Prompt": prompt, "text": "x"}) for prompt in PROMPTS)),
        ("a.jsonl", "\n".join(map(json.dumps, PROMPTS))),
        ("a.jsonl", "\n".join(json.dumps({"prompt": {"text": prompt}}) for prompt in PROMPTS)),
        ("a.json", json.dumps({"prompts": PROMPTS})),
        ("a.txt", repr(PROMPTS)),
        ("a.csv", 'prompt\nThe river\n"Well, then"\n"""Stop,"" she said"'),
        ("a.txt", "id\tprompt\n" + "".join(f"{n}\t{prompt}\n" for n, prompt in enumerate(PROMPTS))),
        ("a.xlsx", [["My prompts"], ["id", "Prompt"], *enumerate(PROMPTS)]),
        ("a.xlsx", [[prompt] for prompt in PROMPTS]),
    ],
)
def test_prompts_as_people_save_them(tmp_path, name, content):
    assert read_prompts(saved(tmp_path, name, content)) == PROMPTS


def test_a_record_keeps_its_white_space_and_a_list_loses_its_numbers(tmp_path):
    assert read_prompts(saved(tmp_path, "a.jsonl", '{"prompt": "Title\\n\\nShe said "}')) == [
        "Title\n\nShe said "
    ]
    with pytest.warns(UserWarning, match="numbers or bullets"):
        assert read_prompts(saved(tmp_path, "a.txt", "1. One day\n2. At sea")) == ["One day", "At sea"]


@pytest.mark.parametrize("read", [read_phrases, read_prompts])
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", " \n", "a.txt (is empty|holds no text)"),
        ("a.json", '["one",\n"two" "three', "line 2: not JSON"),
        ("a.txt", "{\\rtf1\\ansi one}", "a.txt is not text"),
        ("a.xlsx", "one", "cannot open .*a.xlsx"),
    ],
)
def test_what_is_no_list_is_refused_by_name(tmp_path, read, name, content, message):
    with pytest.raises(ValueError, match=message):
        read(saved(tmp_path, name, content))
