"""Reading from a stand-in for S3 on loopback, which serves a scratch folder."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from calm_service import CalmError
from calm_service.files.addresses import scrubbed, shown

SECRETS = "THEKEY|hunter2"


class Bucket(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        path, query = Path(unquote(address.path).strip("/")), parse_qs(address.query)
        status, body = 200, b""
        if "list-type" in query:
            body = self.listing(query.get("prefix", [""])[0], "delimiter" in query)
        elif path.is_file():
            body = path.read_bytes()
            if span := re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                status, body = 206, body[int(span[1]) : int(span[2]) + 1]
                self.server.reads.append(path)
        elif path != Path("bucket"):
            status = 404
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def listing(self, prefix, is_shallow):
        folder = Path("bucket", prefix)
        items = []
        for path in sorted(folder.glob("*" if is_shallow else "**/*")):
            key = path.relative_to("bucket")
            if path.is_file():
                size = path.stat().st_size
                items.append(f"<Contents><Key>{key}</Key><Size>{size}</Size></Contents>")
            elif is_shallow:
                items.append(f"<CommonPrefixes><Prefix>{key}/</Prefix></CommonPrefixes>")
        count = f"<KeyCount>{len(items)}</KeyCount>"
        return f"<ListBucketResult>{count}{''.join(items)}</ListBucketResult>".encode()

    def log_message(self, *_):
        pass


@pytest.fixture
def store(echo, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.delenv(name, raising=False)
    Path("bucket/in").mkdir(parents=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        options = f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{server.server_port}"
        server.address = lambda key: f"s3://THEKEY:hunter2%2Fx@bucket/{key}?{options}"
        server.reads = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_no_key_reaches_a_manifest_a_rejects_file_or_an_error(echo, store):
    Path("bucket/in/a.csv").write_text("amount\n1\nlots\n")
    for key in ("in", "in/*.csv", "in/a.csv"):
        assert echo(store.address(key), "out/", rejects="bad.csv")[1].rows == 1
        assert "s3://bucket/in/a.csv" in Path("bad.csv").read_text()
        for path in [Path("bad.csv"), *Path("out").iterdir()]:
            assert not re.search(SECRETS, path.name + path.read_text())
    for input, output in [
        (store.address("in"), "out.csv"),
        (store.address("absent"), "out.csv"),
        (store.address("in") + "&hunter=hunter2", "out.csv"),
        (store.address("in").replace("%2F", "/"), "out.csv"),
        (store.address("in").replace("s3:", "nothing:"), "out.csv"),
        ("bucket/in", store.address("out/")),
    ]:
        with pytest.raises(CalmError, match="://bucket/") as caught:
            echo(input, output)
        assert not re.search(SECRETS, str(caught.value))


def test_a_row_group_takes_one_round_trip(echo, store):
    columns = {name: np.random.default_rng(0).random(40_000) for name in ("amount", *"abcdefg")}
    pq.write_table(pa.table(columns), "bucket/in/a.parquet", row_group_size=20_000)
    out, _ = echo(store.address("in/a.parquet"), keep=list("abcdefg"))
    assert out["g"] == columns["g"].tolist()
    assert len(store.reads) == 3  # The footer is the third.


def test_a_delta_table_in_a_store_is_read_through_its_log(echo, store):
    write_deltalake("bucket/table", pa.table({"amount": [1, 2, 3]}))
    DeltaTable("bucket/table").delete("amount = 2")
    assert echo(store.address("table"))[0]["score"] == [1, 3]


@pytest.mark.parametrize(
    ("address", "place"),
    [
        ("s3://key:a/b+c@bucket/x.csv", "s3://bucket/x.csv"),
        ("s3://bucket/to=a@b.org/x.csv", "s3://bucket/to=a@b.org/x.csv"),
        ("hdfs://node:8020/x.csv", "hdfs://node:8020/x.csv"),
        ("abfs://box@account.invalid/x?sv=1&sig=hunter2", "abfs://box@account.invalid/x"),
        ("abfs://account:hunter2@box/x", "abfs://box/x"),
        ("what?.csv", "what?.csv"),
    ],
)
def test_an_address_is_shown_by_its_place_alone(address, place):
    assert shown(address) == place
    assert scrubbed(f"cannot open '{address}'", address) == f"cannot open '{place}'"
