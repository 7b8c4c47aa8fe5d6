import io
import zipfile

import pytest

from lamina.io.pytorch import archive

RECORDS = {"a": b"short", "empty": b"", "data/long": bytes(range(256)) * 5000, "last": b"end"}


@pytest.mark.parametrize("limit", [archive._SIZE_LIMIT, 1000], ids=["zip", "zip64"])
def test_records_are_whole_and_aligned(limit, monkeypatch):
    monkeypatch.setattr(archive, "_SIZE_LIMIT", limit)
    archive.write_archive(file := io.BytesIO(), RECORDS)
    assert (b"PK\6\6" in file.getvalue()) == (limit == 1000)
    assert zipfile.ZipFile(file).testzip() is None
    assert [file.getvalue().index(contents) % 64 for contents in RECORDS.values()] == [0] * 4
    file.seek(0)
    opened = archive.Archive(file)
    assert {name: opened.read(name) for name in RECORDS} == RECORDS


def test_a_record_cannot_claim_more_than_the_file_holds():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as written:
        written.writestr("archive/a", b"short")
        written.infolist()[0].file_size = 1 << 50
    file.seek(0)
    with pytest.raises(archive.FormatError, match="more bytes than it holds"):
        archive.Archive(file)
