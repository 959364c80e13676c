import pytest

from decoding.steering.bags import bag_pattern, read_bag, spellings


def bag(tmp_path, content):
    (tmp_path / "bag.txt").write_text(content, encoding="utf-8")
    return read_bag(tmp_path / "bag.txt")


@pytest.mark.parametrize(
    "content",
    [
        '["sail", "Nile"]',
        "['sail', 'Nile']",
        "- **sail**\n- **Nile**",
        "Boat words: sail, and Nile.",
        "Boats: sail, Nile",
        "Boat words: sail\nNile",
        '"sail" "Nile"',
        "['sail']\n['Ni\u200ble']",
        "word,count\nsail,3\nNile,1",
    ],
)
def test_a_lists_own_signs_are_no_part_of_its_words(tmp_path, content):
    assert bag(tmp_path, content) == ["sail", "Nile", "nile"]


@pytest.mark.parametrize(
    ("content", "notice", "entries"),
    [
        ("sail mast keel deck", "each is an entry", ["sail", "mast", "keel", "deck"]),
        ("all hands on deck", "read as one phrase", ["all hands on deck"]),
        ("sail mast keel", "read as one phrase", ["sail mast keel"]),
        ("Dune: 2, alien", "read as one entry", ["Dune: 2", "dune: 2", "alien"]),
        ("sail: 0.9\nmast: 2", "number after each entry", ["sail", "mast"]),
    ],
)
def test_a_doubtful_reading_draws_a_notice(tmp_path, content, notice, entries):
    with pytest.warns(UserWarning, match=notice):
        assert bag(tmp_path, content) == entries


@pytest.mark.parametrize(
    "content",
    [
        "Mission: Impossible\nStar Wars\nAlien\n",
        "Alien\nMission: Impossible",
        "Mission: Impossible\nAlien\nMonsters Inc.",
        "- Mission: Impossible,\n- Alien,\n- Jaws,",
        "Mission: Impossible, Alien: Covenant, and Jaws.",
        '"Mission: Impossible", Alien, and Jaws.',
        "Title list: Mission: Impossible, Alien",
        "word,count\nMission: Impossible,3\nAlien,1",
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_title_keeps_its_colon(tmp_path, content):
    assert "Mission: Impossible" in bag(tmp_path, content)


@pytest.mark.parametrize("content", ["Heroes: Ann, Bo.", "Heroes: Ann, and Bo", "Names: Ann; Bo"])
def test_a_list_of_names_loses_its_heading(tmp_path, content):
    assert bag(tmp_path, content) == ["Ann", "ann", "Bo", "bo"]


@pytest.mark.parametrize("content", ["大海，帆船、灯塔。", "大海 帆船\u3000灯塔"])
def test_entries_in_a_script_without_spaces_are_parted_and_found(tmp_path, content):
    entries = bag(tmp_path, content)
    assert entries == ["大海", "帆船", "灯塔"]
    assert bag_pattern([*entries, "GPS"]).findall("他用GPS在大海上找灯塔") == ["GPS", "大海", "灯塔"]
    assert spellings("大海") == ["大海", " 大海"]


def test_entries_in_other_scripts_are_whole_words():
    assert bag_pattern(["sea", "바다"]).findall("Sea, season, undersea, 바다에서") == ["Sea", "바다"]
    assert spellings("sea") == [" sea"]
