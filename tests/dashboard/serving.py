import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

from rsic.dashboard.server import Dashboard
from rsic.store import open_store


@contextmanager
def serving(store):
    with Dashboard(open_store(store), 0) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        try:
            yield server.url
        finally:
            server.shutdown()


def ask(url, path, method="GET", **headers):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=30)
    connection.request(method, f"{path}?{urlsplit(url).query}", headers=headers)
    response = connection.getresponse()
    return response.status, response.read().decode()
