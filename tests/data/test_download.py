import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from data import download
from data.download import SAMPLE, STARTER_BOOKS, download_books, starter_books, with_downloads_restored


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    """A local mirror. `replies` maps a path to its replies in turn: (status, headers, body)."""
    state = SimpleNamespace(replies={}, requests=[], pauses=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            status, headers, body = (state.replies.get(self.path) or [(404, {}, b"")]).pop(0)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("GUTENBERG_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("GPT_KERAS_CACHE", str(tmp_path))
        monkeypatch.setattr(download, "time", SimpleNamespace(sleep=state.pauses.append))
        monkeypatch.setattr(download, "_RETRY", download._RETRY.new(backoff_factor=0))
        yield state
        server.shutdown()


def test_retries_pauses_finds_older_layouts_and_caches(mirror):
    mirror.replies["/cache/epub/11/pg11.txt"] = [(503, {}, b""), (200, {}, b"Alice")]
    mirror.replies["/1/3/4/1342/1342-8.txt"] = [(200, {}, b"Pride")]
    assert [path.read_bytes() for path in download_books([11, 1342])] == [b"Alice", b"Pride"]
    assert len(mirror.pauses) == 1
    mirror.requests.clear()
    assert download_books([1342])[0].read_bytes() == b"Pride"
    assert mirror.requests == []


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([], "has no plain text for book 7"),
        ([(500, {}, b"")] * 9, "cannot reach"),
        ([(200, {"Content-Length": 99}, b"Cut short")], "cannot reach"),
        ([(200, {"Content-Type": "text/html"}, b"<p>Log in</p>")], "a web page"),
    ],
)
def test_a_failed_download_leaves_nothing_in_the_cache(mirror, tmp_path, replies, message):
    mirror.replies["/cache/epub/7/pg7.txt"] = list(replies)
    with pytest.raises(OSError, match=message):
        download_books([7])
    assert not [path for path in tmp_path.glob("gutenberg/*") if path.suffix != ".lock"]


def serve(mirror, *numbers, under=""):
    for number in numbers:
        mirror.replies[f"{under}/cache/epub/{number}/pg{number}.txt"] = [(200, {}, b"Book %d" % number)]


def test_missing_books_are_all_named_and_the_others_stay_cached(mirror):
    serve(mirror, 2, 4)
    mirror.replies["/cache/epub/1/pg1.txt"] = [(500, {}, b"")] * 9
    with pytest.raises(OSError, match="could not download books 1, 3: "):
        download_books([1, 2, 3, 4])
    mirror.requests.clear()
    assert [path.read_bytes() for path in download_books([4, 2])] == [b"Book 4", b"Book 2"]
    assert mirror.requests == []


def test_the_next_mirror_gives_what_one_lacks_and_a_dead_one_is_asked_once(mirror, monkeypatch):
    live, asked, get = os.environ["GUTENBERG_MIRROR"], [], download._download
    monkeypatch.delenv("GUTENBERG_MIRROR")
    monkeypatch.setattr(download, "_download", lambda *args: asked.append(args[1]) or get(*args))
    serve(mirror, 1, under="/first")
    serve(mirror, 2, under="/second")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setattr(download, "_MIRRORS", (dead, f"{live}first", f"{live}second"))
        assert [path.read_bytes() for path in download_books([1, 2])] == [b"Book 1", b"Book 2"]
    assert asked == [dead, f"{live}first", f"{live}first", f"{live}second"]


def test_using_a_book_leaves_its_time_alone_and_a_users_own_copy_is_not_replaced(mirror, tmp_path):
    serve(mirror, 11)
    [book] = download_books([11])
    os.utime(book, (5, 5))
    own = tmp_path / "mine/gutenberg/pg11.txt"
    own.parent.mkdir(parents=True)
    own.write_text("My own edition")
    assert with_downloads_restored([str(own), str(book)]) == [str(own), str(book)]
    assert book.stat().st_mtime == 5


def test_the_starter_books_makes_do_with_what_it_can_get(mirror):
    with pytest.warns(UserWarning, match="model-written sample"):
        assert starter_books() == [SAMPLE]
    mirror.replies[f"/cache/epub/{STARTER_BOOKS[1]}/pg{STARTER_BOOKS[1]}.txt"] = [(200, {}, b"One")]
    with pytest.warns(UserWarning, match="books 11, 55, 84, 120, 1342: .* the other 1"):
        assert [path.read_bytes() for path in starter_books()] == [b"One"]


@pytest.mark.parametrize("left", [b"", b"Ali", None])
def test_a_book_that_is_cut_or_lost_is_fetched_again(mirror, left):
    mirror.replies["/cache/epub/11/pg11.txt"] = [(200, {}, b"Alice")] * 2
    [file] = download_books([11])
    leftover = file.with_name(".partial-999999999-pg12.txt")
    leftover.touch()
    if left is None:
        file.unlink()
    else:
        file.write_bytes(left)
    assert with_downloads_restored(["mine.txt", str(file)]) == ["mine.txt", str(file)]
    assert file.read_bytes() == b"Alice" and not leftover.exists()


def test_a_cache_that_cannot_be_written_still_gives_the_book(mirror, tmp_path):
    (tmp_path / "gutenberg").write_text("not a folder")
    mirror.replies["/cache/epub/11/pg11.txt"] = [(200, {}, b"Alice")]
    with pytest.warns(UserWarning, match="could not keep anything in"):
        assert download_books([11])[0].read_bytes() == b"Alice"
