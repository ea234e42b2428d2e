import os
import socket

import pytest
from minorminer.busclique import busgraph_cache
from support.fake_sapi_server import TOKEN, FakeSapiServer


@pytest.fixture
def service(monkeypatch, tmp_path):
    """Start the fake server, as the only service that the client knows of or can look up."""
    for name in [name for name in os.environ if name.startswith("DWAVE_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    look_up = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        assert host == "127.0.0.1"
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    (tmp_path / "dwave.conf").write_text("[defaults]\n")
    monkeypatch.setenv("DWAVE_CONFIG_FILE", str(tmp_path / "dwave.conf"))
    monkeypatch.setenv("DWAVE_CACHE_HOME", str(tmp_path / "solvers"))
    monkeypatch.setattr(busgraph_cache, "cache_rootdir", staticmethod(lambda *_: str(tmp_path / "cliques")))
    monkeypatch.setenv("DWAVE_API_TOKEN", TOKEN)
    with FakeSapiServer() as server:
        for api in ("API", "LEAP_API", "METADATA_API"):
            monkeypatch.setenv(f"DWAVE_{api}_ENDPOINT", server.endpoint)
        yield server
        server.shutdown()
