"""Who may talk to the server. Every request goes to a test's own server, on loopback."""

import pytest
from starlette.datastructures import Headers

from decoding.server.errors import Refusal
from decoding.server.guard import Access
from tests.server.client import call, refusal_of

OTHER_PAGE = "http://notebook.test:8080"


@pytest.mark.parametrize("path", ["/", "/health", "/v1/models"])
def test_it_answers_only_to_this_machines_names(server, path):
    for host in ("localhost", f"LOCALHOST:{server.port}", f"[::1]:{server.port}"):
        assert server.get(path, headers={"Host": host}).status_code == 200
    for host in ("notebook.test", "localhost.test", f"127.0.0.1.test:{server.port}", ""):
        refused = server.get(path, headers={"Host": host})
        assert refusal_of(refused) == (403, f"this server answers to localhost, not to {host!r}")


def test_only_its_own_page_may_call_it(server):
    assert server.post(json={"max_tokens": 1}, headers={"Origin": server.url}).status_code == 200
    for origin in (OTHER_PAGE, "null", "http://127.0.0.1"):
        refused = server.post(json={"max_tokens": 1}, headers={"Origin": origin})
        message = f"a page of {origin!r} may call this server only if --allow_origin names it"
        assert refusal_of(refused) == (403, message)
        assert "Access-Control-Allow-Origin" not in refused.headers


def test_an_allowed_page_passes_its_preflight_without_the_key_and_can_read_refusals(start_server):
    server = start_server(origins=[OTHER_PAGE], api_key="sesame")
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    replies = [
        call("OPTIONS", f"{server.url}/v1/completions", headers={"Origin": OTHER_PAGE} | asked),
        server.get("/v1/models", headers={"Origin": OTHER_PAGE}),
        server.get("/v1/models", headers={"Origin": OTHER_PAGE, "Authorization": "Bearer sesame"}),
        server.get("/v1/models", headers={"Origin": "http://other.test", "Authorization": "Bearer sesame"}),
    ]
    seen = [(reply.status_code, reply.headers.get("Access-Control-Allow-Origin")) for reply in replies]
    assert seen == [(200, OTHER_PAGE), (401, OTHER_PAGE), (200, OTHER_PAGE), (403, None)]


def test_a_key_guards_the_api_but_not_the_page_or_health(start_server):
    server = start_server(api_key="sesame")
    for given in (None, "Bearer", "Bearer sesam", "Bearer sésame", "Basic sesame", "sesame"):
        refused = server.post(json={}, headers={"Authorization": given})
        assert refusal_of(refused) == (401, "the API key is missing or wrong")
    paths = ["/", "/health", "/v1/models", "/v1/steering"]
    assert [server.get(path).status_code for path in paths] == [200, 200, 401, 401]
    assert server.post("/v1/text", data=b"A story").status_code == 401
    assert server.get("/v1/models", headers={"Authorization": "bearer sesame"}).status_code == 200


def test_on_another_address_any_name_will_do_but_only_with_the_key():
    access = Access("0.0.0.0", "sesame")  # Only the rules: nothing listens there.
    access.check("/v1/models", Headers({"host": "study.test", "authorization": "Bearer sesame"}))
    with pytest.raises(Refusal, match="the API key is missing or wrong"):
        access.check("/v1/models", Headers({"host": "study.test"}))


@pytest.mark.parametrize("path", ["/app.py", "/..%2Fapp.py", "/page/main.js", "/docs", "/v1/edits"])
def test_no_file_is_served_but_the_pages_own(server, path):
    assert refusal_of(server.get(path)) == (404, f"this server has no GET {path.replace('%2F', '/')}")
