"""Use a workspace through grantd's HTTP API, with only the standard library.

Finds the lines that say TODO, adds them to a file without losing another writer's change, and stores a count as an
artifact. For a remote grantd, use http.client.HTTPSConnection and add "Authorization: Bearer KEY" to the headers.
"""

import http.client, json, os, socket
from urllib.parse import quote, urlencode


class Grantd(http.client.HTTPConnection):
    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(60)
        self.sock.connect(os.environ.get("GRANTD_ADDR", "/run/grantfs/grantd.sock"))


class Refused(Exception):
    def __init__(self, code, message, hint=""):
        super().__init__(f"{message}; {hint}" if hint else message)
        self.code = code


def call(method, path, body=None, headers={}):
    """Return the body of the reply, and the version of the file that it is about."""
    grantd = Grantd("grantd")
    try:
        grantd.request(method, "/v1/workspace/" + path, body, {"Grantfs-Grant": os.environ["GRANTFS_GRANT"], **headers})
        reply = grantd.getresponse()
        if reply.status >= 400:
            raise Refused(**json.load(reply))
        return reply.read(), reply.getheader("ETag")
    finally:
        grantd.close()


def search(pattern):
    *lines, last = map(json.loads, call("GET", "search?" + urlencode({"pattern": pattern}))[0].splitlines())
    if "error" in last:
        raise Refused(**last["error"])
    if "end" not in last or any(line["item"].get("truncated") for line in lines):
        raise RuntimeError("the search was cut short")
    return [line["item"] for line in lines]


def append(path, data):
    url = "files/" + quote(path)
    for _ in range(10):
        try:
            old, version = call("GET", url)
        except Refused as refused:
            if refused.code != "not_found":
                raise
            old, version = b"", None
        try:
            # With no If-Match, the file must be new.
            return call("PUT", url, old + data, {"If-Match": version} if version else {})
        except Refused as refused:
            if refused.code != "conflict":
                raise
    raise RuntimeError(path + " keeps changing")


todo = [m for m in search("TODO") if m["path"].startswith("src/") and "line" in m]
append("notes/todo.txt", "".join(f"{m['path']}:{m['line']}: {m['text']}\n" for m in todo).encode())
written, _ = call("PUT", "artifacts/todo.json", json.dumps({"count": len(todo)}), {"Content-Type": "application/json"})
print(json.loads(written)["outcome"], len(todo))
